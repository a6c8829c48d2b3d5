// cuSPARSE's results that land on the host. MAGMA needs only its handle, which the generator makes.
#include <library_types.h>

#include "core.h"

EXPORT int cusparseGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? 12 : 0;
  return 0;
}

// How many elements a sparse result stores depends on data.
EXPORT int cusparseSpMatGetSize(void*, int64_t* rows, int64_t* columns, int64_t* stored) {
  dry::note_computed_read(false);
  *rows = *columns = *stored = 0;
  return 0;
}

EXPORT int cusparseXcsrgeam2Nnz(void*, int, int, void*, int, void*, void*, void*, int, void*, void*, void*, void*,
                                int* stored) {
  dry::note_computed_read(false);
  *stored = 0;
  return 0;
}

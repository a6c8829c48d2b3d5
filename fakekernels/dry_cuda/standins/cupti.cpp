// The profiler's library. The real one would crash on our driver; with this one, torch.profiler sees only the host.
#include <cupti_result.h>
#include <cupti_version.h>

#include "core.h"

EXPORT CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiGetResultString(CUptiResult, const char** text) {
  *text = "an error in the dry run";
  return CUPTI_SUCCESS;
}

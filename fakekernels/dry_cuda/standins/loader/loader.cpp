// The only library in LD_PRELOAD. Compilers, shells and other tools inherit that variable, so this loads the
// stand-ins into Python alone. Once they are in, the dynamic linker takes them for NVIDIA's libraries by soname.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

namespace {

const char* const kSonames[] = {SONAMES};  // Given by the build.

__attribute__((constructor)) void load_into_python() {
  Dl_info self;
  if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized") || !dladdr(kSonames, &self)) {
    dlerror();  // Leave no error behind for the tool to find.
    return;
  }
  const int folder_length = strrchr(self.dli_fname, '/') - self.dli_fname;
  for (const char* soname : kSonames) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/../%s", folder_length, self.dli_fname, soname);
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL)) {
      fprintf(stderr, "fakekernels: cannot start the dry run: %s\n", dlerror());
      _exit(2);  // Some real libraries beside some stand-ins would crash.
    }
  }
}

}  // namespace

// Importing torch looks at 15,000 paths, and a stop in the tracer of fakekernels/protection/ costs 100 microseconds.
// So a path is looked up here if it has no link in it, and no name that the program has changed anywhere.
#ifdef __x86_64__
#include <errno.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

// As in protection/changed_names.py.
constexpr const char* kTable = "/proc/fakekernels/changed";
constexpr long kUntraced = 0x66616b65;
constexpr size_t kTableBytes = 1 << 16;

constexpr long kOpenat2 = 437, kNoSymlinks = 4, kAskTheTracer = -2;
const volatile uint8_t* changed = nullptr;

__attribute__((constructor)) void map_the_table() {
  const int saved = errno;
  const int table = syscall(SYS_openat, AT_FDCWD, kTable, O_RDONLY);
  if (table >= 0) {
    void* start = mmap(nullptr, kTableBytes, PROT_READ, MAP_SHARED, table, 0);
    if (start != MAP_FAILED) changed = static_cast<uint8_t*>(start);
    close(table);
  }
  errno = saved;
}

long open_unchanged(const char* path, int flags) {
  if (!changed || !path || *path != '/') return kAskTheTracer;
  uint16_t hash = 0;
  for (const char* at = path + 1;; ++at) {
    if (*at && *at != '/') {
      hash = 31 * hash + static_cast<uint8_t>(*at);
      continue;
    }
    if (changed[hash]) return kAskTheTracer;
    if (!*at) break;
    hash = 0;
  }
  const int saved = errno;
  const uint64_t how[] = {static_cast<uint64_t>(flags), 0, kNoSymlinks};
  const long file = syscall(kOpenat2, AT_FDCWD, path, how, sizeof how, kUntraced);
  if (file >= 0 || errno == ENOENT) return file;
  errno = saved;
  return kAskTheTracer;
}

int look(const char* path, void* status, bool follows) {
  const long file = open_unchanged(path, O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW));
  if (file == kAskTheTracer) return syscall(SYS_newfstatat, AT_FDCWD, path, status, follows ? 0 : AT_SYMLINK_NOFOLLOW);
  if (file < 0) return -1;
  const int result = syscall(SYS_fstat, file, status);
  close(file);
  return result;
}

}  // namespace

// What Python calls, with a newer C library and with an older one.
extern "C" int stat64(const char* path, void* status) { return look(path, status, true); }
extern "C" int lstat64(const char* path, void* status) { return look(path, status, false); }
extern "C" int __xstat64(int, const char* path, void* status) { return look(path, status, true); }
extern "C" int __lxstat64(int, const char* path, void* status) { return look(path, status, false); }

extern "C" int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  const long file = (flags & ~O_CLOEXEC) == O_RDONLY ? open_unchanged(path, flags) : kAskTheTracer;
  return file == kAskTheTracer ? syscall(SYS_openat, AT_FDCWD, path, flags, mode) : file;
}
#endif

// Device memory, and whether a kernel could have written what the host reads from it.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "core.h"

namespace {

using dry::Place;

constexpr size_t kAlignment = 512;  // As torch's allocator gives; the choice of kernel can depend on it.
constexpr size_t kLarge = 64 << 10;  // From here on blocks are mapped, so that untouched pages cost nothing.

struct Block {
  size_t bytes;
  size_t reserved;  // 0 for pinned memory that the program owns.
  Place place;
  uint64_t true_at;  // The count of launches when the contents were last what a GPU would hold.
  bool is_uploaded = false;

  // A kernel's arguments are opaque, so any launch may have written any block.
  bool is_computed() const { return true_at != dry::launches(); }
};

// Never destroyed: torch frees memory while the process exits.
auto& blocks = *new std::map<const char*, Block>;
size_t used = 0;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

struct Locked {
  Locked() { lock(); }
  ~Locked() { unlock(); }
};

// A child must not inherit the lock from a thread that it lacks.
__attribute__((constructor)) void survive_forks() { pthread_atfork(lock, unlock, unlock); }

Block* block_at(const void* address) {
  const char* byte = static_cast<const char*>(address);
  auto after = blocks.upper_bound(byte);
  if (after == blocks.begin()) return nullptr;
  auto& [start, block] = *--after;
  return byte < start + block.bytes ? &block : nullptr;
}

Block* device_block_at(const void* address) {
  Block* block = block_at(address);
  return block && block->place == Place::kDevice ? block : nullptr;
}

void* zeroed(size_t bytes) {
  if (bytes < kLarge) {
    void* start = aligned_alloc(kAlignment, bytes);
    return start ? memset(start, 0, bytes) : nullptr;
  }
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

// What the host gets: true data, its own that a kernel may have changed, or what only a kernel could have given.
enum class Read { kTrue, kUploaded, kComputed };

Read note_copy(void* to, const void* from, size_t bytes) {
  Locked locked;
  Block* target = device_block_at(to);
  const Block* source = device_block_at(from);
  const bool is_computed = source && source->is_computed();
  if (!target) return !is_computed ? Read::kTrue : source->is_uploaded ? Read::kUploaded : Read::kComputed;
  target->is_uploaded = !source || source->is_uploaded;
  if (is_computed) {
    target->true_at = source->true_at;
  } else if (bytes == target->bytes) {
    target->true_at = dry::launches();
  }
  return Read::kTrue;
}

void report(Read read) {
  if (read != Read::kTrue) dry::note_computed_read(read == Read::kUploaded);
}

}  // namespace

void* dry::allocate(size_t bytes, Place place) {
  Locked locked;
  if (bytes > kDeviceBytes - used) return nullptr;
  const size_t reserved = (bytes / kAlignment + 2) * kAlignment;  // Host code that overruns a little does no harm.
  void* start = zeroed(reserved);
  if (!start) return nullptr;
  blocks[static_cast<char*>(start)] = {bytes, reserved, place, launches()};
  used += bytes;
  return start;
}

void dry::pin(void* address, size_t bytes) {
  Locked locked;
  blocks.insert({static_cast<char*>(address), {bytes, 0, Place::kPinned, launches()}});
}

void dry::release(void* address) {
  Locked locked;
  const auto found = blocks.find(static_cast<char*>(address));
  if (found == blocks.end()) return;
  const Block block = found->second;
  blocks.erase(found);
  if (!block.reserved) return;
  used -= block.bytes;
  if (block.reserved < kLarge) {
    free(address);
  } else {
    munmap(address, block.reserved);
  }
}

Place dry::place_of(const void* address) {
  Locked locked;
  const Block* block = block_at(address);
  return block ? block->place : Place::kUnknown;
}

size_t dry::free_bytes() {
  Locked locked;
  return kDeviceBytes - used;
}

void dry::copy(void* to, const void* from, size_t bytes) {
  if (!bytes) return;
  memmove(to, from, bytes);
  const Read read = note_copy(to, from, bytes);
  if (read == Read::kComputed) answer_read(to, bytes);
  report(read);
}

void dry::copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows) {
  if (!width || !rows) return;
  for (size_t row = 0; row < rows; ++row) {
    memmove(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  }
  report(note_copy(to, from, width * rows));
}

void dry::fill(void* to, int byte, size_t bytes) {
  Locked locked;
  Block* block = device_block_at(to);
  if (block && bytes == block->bytes) {
    block->true_at = launches();
    block->is_uploaded = false;
    // Dropped pages read as zero, so a large `torch.zeros` takes no memory.
    if (byte == 0 && block->reserved >= kLarge && madvise(to, block->reserved, MADV_DONTNEED) == 0) return;
  }
  if (bytes) memset(to, byte, bytes);
}

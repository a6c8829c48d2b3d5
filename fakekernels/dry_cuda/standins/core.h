// The state that all stand-ins share: a machine of equal devices, whose kernels never run.
#pragma once

#include <cstddef>
#include <cstdint>

#define EXPORT extern "C"

namespace dry {

// core_device.cpp
constexpr int kMostDevices = 16;  // As torch is built.
constexpr const char* kDeviceName = "fakekernels dry run";
struct Machine {
  int capability;  // 90 for 9.0
  int devices;
  size_t device_bytes;
  int world_size, rank;  // For Python. The first is 0 unless this process stands alone for that many ranks.
};
const Machine& machine();
int visible_devices();
int& current_device();  // Of this thread.
int device_attribute(int attribute);  // The runtime and the driver number these alike.
int active_blocks(int threads, size_t shared_bytes);  // On a multiprocessor.
void* new_handle();  // Distinct and not null, with no memory behind it.

struct Extent {
  unsigned x, y, z;
};
bool can_launch(Extent grid, Extent block, size_t shared_bytes);

// Holds the one lock on all tables. It is not recursive, and survives a fork.
struct Locked {
  Locked();
  ~Locked();
};

// core_memory.cpp
enum class Place { kUnknown, kDevice, kPinned };
void* allocate(size_t bytes, Place place);  // Zeroed. Null if there is no room.
void* reserve(size_t bytes);  // Addresses on the current device, which take none of its memory.
bool charge(int device, ptrdiff_t bytes);  // False if there is no room.
void pin(void* address, size_t bytes);
void release(void* address);
bool is_on_device(const void* address);  // Or was. The host cannot touch it.
Place place_of(const void* address);
int device_of(const void* address);
size_t free_bytes();

// core_contents.cpp
void renew(void* start, size_t bytes);
void forget(void* start, size_t bytes);
const char* copy(void* to, const void* from, size_t bytes);  // Null, or why the host cannot have these bytes.
void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows);
void fill(void* to, int byte, size_t bytes);
// For collectives, whose results rest on a guess about the peers.
void guess(void* to, const void* from, size_t bytes, size_t times = 1);
void withhold(void* start, size_t bytes, const char* why);
bool is_untouched(const void* start, size_t bytes);
bool peek(void* to, const void* from, size_t bytes);  // False unless the host has written them all.

// core_values.cpp
void note_launch(const char* kernel);  // The name must outlive the call.
uint64_t launches();
void note_computed_read(bool may_be_uploaded);  // Runs Python, so no lock may be held.
void answer_read(void* to, size_t bytes);

}  // namespace dry

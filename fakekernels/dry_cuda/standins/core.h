// The state that all stand-ins share: one device, whose memory is host memory and whose kernels never run.
#pragma once

#include <cstddef>
#include <cstdint>

#define EXPORT extern "C"

namespace dry {

// core_device.cpp
constexpr size_t kDeviceBytes = size_t{80} << 30;
constexpr const char* kDeviceName = "fakekernels dry run";
int capability();  // 90 for 9.0
int device_attribute(int attribute);  // The runtime and the driver number these alike.
void* new_handle();  // Distinct and not null, with no memory behind it.

struct Extent {
  unsigned x, y, z;
};
bool can_launch(Extent grid, Extent block);

// core_memory.cpp
enum class Place { kUnknown, kDevice, kPinned };
void* allocate(size_t bytes, Place place);  // Zeroed. Null if there is no room.
void pin(void* address, size_t bytes);
void release(void* address);
Place place_of(const void* address);
size_t free_bytes();
void copy(void* to, const void* from, size_t bytes);
void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows);
void fill(void* to, int byte, size_t bytes);

// core_values.cpp
void note_launch(const char* kernel);  // The name must outlive the call.
uint64_t launches();
void note_computed_read(bool may_be_uploaded);  // Runs Python, so no lock may be held.
void answer_read(void* to, size_t bytes);

}  // namespace dry

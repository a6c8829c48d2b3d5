// Allocations, and how full each device is. Device memory is only addresses, above any that the host can have.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "core.h"

namespace {

using dry::Locked;
using dry::Place;

constexpr uintptr_t kLowest = uintptr_t{1} << 49, kHighest = uintptr_t{1} << 53;
constexpr size_t kAlignment = 512, kPage = 2 << 20;

// Python reads this.
struct Device {
  size_t used, most_used;
  size_t most_allocated;  // By torch's allocator, whose own peaks the program may reset.
  size_t times_out_of_memory;
};

struct Segment {
  size_t bytes;
  Place place;
  int device;
  bool is_ours;  // We have charged the device for it, or mapped it on the host.
};

// As c10::Device.
struct TorchDevice {
  int8_t type, index;
  bool is_cuda() const { return type == 1 && index >= 0 && index < dry::kMostDevices; }
};

Device devices[dry::kMostDevices];
auto& segments = *new std::map<uintptr_t, Segment>;  // Never destroyed: torch frees memory while the process exits.

// Downwards and never twice, so that the allocator, which breaks ties by address, chooses alike in every run.
void* add_segment(size_t bytes, bool is_charged) {
  Locked locked;
  static uintptr_t next = kHighest;
  const size_t step = bytes < kPage ? kAlignment : kPage;
  if (bytes + 2 * step > next - kLowest) return nullptr;
  next = (next - bytes - 1) / step * step;
  segments[next] = {bytes, Place::kDevice, dry::current_device(), is_charged};
  return reinterpret_cast<void*>(next);
}

Segment segment_at(const void* pointer) {
  Locked locked;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  auto found = segments.upper_bound(address);
  if (found == segments.begin() || address >= (--found)->first + found->second.bytes) return {};
  return found->second;
}

template <typename Function>
Function* of_torch(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

EXPORT const Device* dry_cuda_device(int index) { return &devices[index]; }

// c10::reportMemoryUsageToProfiler, which the caching allocator calls for each block that it gives out or takes back.
EXPORT void _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(void* start, int64_t bytes, size_t allocated,
                                                                  size_t reserved, TorchDevice device) {
  static const auto report = of_torch<void(void*, int64_t, size_t, size_t, TorchDevice)>(__func__);
  if (device.is_cuda() && dry::is_on_device(start)) {
    bytes > 0 ? dry::renew(start, bytes) : dry::forget(start, -bytes);
    Locked locked;
    devices[device.index].most_allocated = std::max(devices[device.index].most_allocated, allocated);
  }
  report(start, bytes, allocated, reserved, device);
}

// c10::reportOutOfMemoryToProfiler
EXPORT void _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE(int64_t bytes, size_t allocated, size_t reserved,
                                                                TorchDevice device) {
  static const auto report = of_torch<void(int64_t, size_t, size_t, TorchDevice)>(__func__);
  if (device.is_cuda()) {
    Locked locked;
    ++devices[device.index].times_out_of_memory;
  }
  report(bytes, allocated, reserved, device);
}

bool dry::charge(int index, ptrdiff_t bytes) {
  Locked locked;
  Device& device = devices[index];
  if (bytes > 0 && size_t(bytes) > machine().device_bytes - device.used) return false;
  device.used += bytes;
  device.most_used = std::max(device.most_used, device.used);
  return true;
}

void* dry::reserve(size_t bytes) { return add_segment(bytes, false); }

void* dry::allocate(size_t bytes, Place place) {
  if (place == Place::kDevice) {
    if (bytes > machine().device_bytes || !charge(current_device(), bytes)) return nullptr;
    void* start = add_segment(bytes, true);
    start ? renew(start, bytes) : void(charge(current_device(), -bytes));
    return start;
  }
  void* start = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  Locked locked;
  segments[reinterpret_cast<uintptr_t>(start)] = {bytes, place, current_device(), true};
  return start;
}

void dry::pin(void* address, size_t bytes) {
  Locked locked;
  segments.insert({reinterpret_cast<uintptr_t>(address), {bytes, Place::kPinned, current_device(), false}});
}

void dry::release(void* address) {
  Segment segment;
  {
    Locked locked;
    const auto entry = segments.extract(reinterpret_cast<uintptr_t>(address));
    if (!entry) return;
    segment = entry.mapped();
  }
  if (segment.place == Place::kDevice) {
    forget(address, segment.bytes);
    if (segment.is_ours) charge(segment.device, -segment.bytes);
  } else if (segment.is_ours) {
    munmap(address, segment.bytes + 1);
  }
}

bool dry::is_on_device(const void* address) { return reinterpret_cast<uintptr_t>(address) >= kLowest; }
Place dry::place_of(const void* address) { return segment_at(address).place; }
int dry::device_of(const void* address) { return segment_at(address).device; }

size_t dry::free_bytes() {
  Locked locked;
  return machine().device_bytes - devices[current_device()].used;
}

// What device memory holds, and whether a kernel could have written it. Only bytes from the host take any room.
#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "core.h"

namespace {

using dry::is_on_device;
using dry::Locked;

constexpr uint64_t kNever = ~uint64_t{0};

enum class Writer { kNobody, kFill, kHost };

struct Run {
  size_t bytes;
  uint64_t true_at = kNever;  // The count of launches when it was last what a GPU would hold.
  Writer writer = Writer::kNobody;
  char byte = 0;
  std::shared_ptr<char[]> data;  // Copies share it. Without it, `byte` repeats.
  const char* withheld = nullptr;  // Why the host may not read it.

  // A kernel's arguments are opaque, so any launch may have written any memory.
  bool is_true() const { return true_at == dry::launches(); }
  bool is_blank() const { return !data && !byte && writer != Writer::kHost && !withheld; }

  Run part(size_t offset, size_t length) const {
    Run run = *this;
    run.bytes = length;
    if (data) run.data = {data, data.get() + offset};
    return run;
  }
};

using Runs = std::vector<Run>;
auto& runs = *new std::map<const char*, Run>;  // Disjoint. Never destroyed, as torch frees memory at exit.

// So that a run starts there, or none crosses it.
void cut(const char* at) {
  auto found = runs.lower_bound(at);
  if (found == runs.begin()) return;
  auto& [start, run] = *--found;
  if (const size_t head = at - start; head < run.bytes) {
    runs.emplace(at, run.part(head, run.bytes - head));
    run.bytes = head;
  }
}

void put(void* to, size_t bytes, const Runs& contents) {
  Locked locked;
  const char* at = static_cast<char*>(to);
  cut(at);
  cut(at + bytes);
  const auto after = runs.erase(runs.lower_bound(at), runs.lower_bound(at + bytes));
  for (const Run& run : contents) {
    if (run.bytes) runs.emplace_hint(after, at, run);
    at += run.bytes;
  }
}

Runs on_device(const void* from, size_t bytes) {
  Locked locked;
  const char *at = static_cast<const char*>(from), *end = at + bytes;
  auto next = runs.upper_bound(at);
  if (next != runs.begin() && at < std::prev(next)->first + std::prev(next)->second.bytes) --next;
  Runs found;
  for (; at < end; at += found.back().bytes) {
    if (next != runs.end() && next->first <= at) {
      found.push_back(next->second.part(at - next->first, std::min(end, next->first + next->second.bytes) - at));
      ++next;
    } else {
      found.push_back({size_t((next == runs.end() ? end : std::min(end, next->first)) - at)});
    }
  }
  return found;
}

Runs contents_of(const void* from, size_t bytes) {
  if (is_on_device(from)) return on_device(from, bytes);
  const char* source = static_cast<const char*>(from);
  Run run{bytes, dry::launches(), Writer::kHost, *source};
  if (memcmp(source, source + 1, bytes - 1)) {
    run.data.reset(new char[bytes]);
    memcpy(run.data.get(), source, bytes);
  }
  return {run};
}

void download(void* to, const Runs& contents) {
  char* at = static_cast<char*>(to);
  for (const Run& run : contents) {
    run.data ? memcpy(at, run.data.get(), run.bytes) : memset(at, run.byte, run.bytes);
    at += run.bytes;
  }
}

template <typename Test>
bool all(const Runs& contents, Test test) {
  return std::all_of(contents.begin(), contents.end(), test);
}

bool are_true(const Runs& contents) { return all(contents, [](auto& run) { return run.is_true(); }); }
bool are_blank(const Runs& contents) { return all(contents, [](auto& run) { return run.is_blank(); }); }

// Then the host gets its own data back, though a kernel may have changed it.
bool are_uploaded(const Runs& contents) {
  return all(contents, [](auto& run) { return run.is_true() || run.writer == Writer::kHost; });
}

}  // namespace

void dry::renew(void* start, size_t bytes) { put(start, bytes, {{bytes, launches()}}); }
void dry::forget(void* start, size_t bytes) { put(start, bytes, {}); }

const char* dry::copy(void* to, const void* from, size_t bytes) {
  if (!bytes) return nullptr;
  if (is_on_device(to)) return put(to, bytes, contents_of(from, bytes)), nullptr;
  if (!is_on_device(from)) return memmove(to, from, bytes), nullptr;
  const Runs contents = on_device(from, bytes);
  for (const Run& run : contents) {
    if (run.withheld && run.is_true()) return run.withheld;
  }
  download(to, contents);
  if (are_true(contents)) return nullptr;
  const bool is_uploaded = are_uploaded(contents);
  if (!is_uploaded) answer_read(to, bytes);
  note_computed_read(is_uploaded);
  return nullptr;
}

void dry::copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows) {
  if (!width || !rows) return;
  const size_t to_reach = (rows - 1) * to_pitch + width, from_reach = (rows - 1) * from_pitch + width;
  const Runs source = is_on_device(from) ? on_device(from, from_reach) : Runs{};
  if (is_on_device(from) && is_on_device(to) && are_blank(source) && are_blank(on_device(to, to_reach))) {
    if (!are_true(source)) forget(to, to_reach);  // A run for each row would take room.
    return;
  }
  for (size_t row = 0; row < rows; ++row) {
    char* target = static_cast<char*>(to) + row * to_pitch;
    const Runs contents = contents_of(static_cast<const char*>(from) + row * from_pitch, width);
    is_on_device(to) ? put(target, width, contents) : download(target, contents);
  }
  if (!is_on_device(to) && !are_true(source)) note_computed_read(are_uploaded(source));
}

void dry::fill(void* to, int byte, size_t bytes) {
  if (is_on_device(to)) return put(to, bytes, {{bytes, launches(), Writer::kFill, char(byte)}});
  if (bytes) memset(to, byte, bytes);
}

void dry::guess(void* to, const void* from, size_t bytes, size_t times) {
  if (!bytes || !is_on_device(to)) return;
  Runs contents = contents_of(from, bytes);
  if (are_blank(contents)) return forget(to, bytes * times);
  for (Run& run : contents) run.true_at = kNever;
  for (size_t at = 0; at < times; ++at) put(static_cast<char*>(to) + at * bytes, bytes, contents);
}

void dry::withhold(void* start, size_t bytes, const char* why) {
  put(start, bytes, {{bytes, launches(), Writer::kNobody, 0, nullptr, why}});
}

bool dry::is_untouched(const void* start, size_t bytes) {
  return all(on_device(start, bytes), [](auto& run) { return run.is_true() && run.writer == Writer::kNobody; });
}

bool dry::peek(void* to, const void* from, size_t bytes) {
  const Runs contents = on_device(from, bytes);
  download(to, contents);
  return all(contents, [](auto& run) { return run.writer == Writer::kHost; });
}

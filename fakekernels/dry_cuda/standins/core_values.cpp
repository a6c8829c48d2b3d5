// What the host is told when it reads a kernel's result. Python in fakekernels/dry_cuda/ calls the exports.
#include <atomic>
#include <cstring>
#include <initializer_list>

#include "core.h"

namespace {

constexpr int64_t kNoAnswers = -1;
constexpr int64_t kPastLastColumn = 1 << 20;

std::atomic<uint64_t> launch_count{0};
std::atomic<uint64_t> computed_reads{0};
std::atomic<int64_t> plausible_count{kNoAnswers};
using Listener = void (*)(bool);
std::atomic<Listener> listener{nullptr};
thread_local const char* last_kernel = "";

bool follows(std::initializer_list<const char*> parts_of_names) {
  for (const char* part : parts_of_names) {
    if (strstr(last_kernel, part)) return true;
  }
  return false;
}

// The letter after a template's name is its first type.
bool follows_integer(const char* template_name) {
  const char* found = strstr(last_kernel, template_name);
  return found && strchr("ahsil", found[strlen(template_name)]);
}

// A small read fetches the result of the kernel just before it, whose mangled name says what the result means.
// Zero suits the rest: `any`, a minimum, a norm, a solver's status.
int64_t plausible(size_t bytes, int64_t count) {
  // A check of arguments ends in `all`. Over one element that launches nothing, so the test before it shows.
  if (bytes == 1 && follows({"and_kernel", "ompare", "BitwiseAndFunctorIb", "MulFunctorIb"})) return true;
  // Selections, run lengths and running totals.
  if (bytes >= 4 && follows({"3cub", "unique_bool"})) return count;
  // The largest of some integers, which names the last bin.
  if (follows_integer("MaxNanFunctorI") || follows_integer("MinMaxOpsI")) return count ? count - 1 : 0;
  return 0;
}

}  // namespace

EXPORT uint64_t dry_cuda_computed_reads() { return computed_reads; }

EXPORT void dry_cuda_on_computed_read(Listener told) { listener = told; }

EXPORT int64_t dry_cuda_exchange_count(int64_t count) { return plausible_count.exchange(count); }

void dry::note_launch(const char* kernel) {
  ++launch_count;
  last_kernel = kernel;
}

uint64_t dry::launches() { return launch_count; }

void dry::note_computed_read(bool may_be_uploaded) {
  ++computed_reads;
  const Listener told = listener;
  if (told && plausible_count == kNoAnswers) told(may_be_uploaded);
}

void dry::answer_read(void* to, size_t bytes) {
  if (bytes > sizeof(int64_t)) return;
  const int64_t count = plausible_count;
  int64_t answer = count == kNoAnswers ? 0 : plausible(bytes, count);
  // The host repeats this kernel until it reports the last column, so zero is never an answer.
  if (follows({"ldl_diagonal_panel"})) answer = kPastLastColumn;
  if (answer) memcpy(to, &answer, bytes);  // CUDA's hosts are little-endian.
}

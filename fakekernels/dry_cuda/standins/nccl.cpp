// NCCL for one rank, with no socket. Every peer is taken to send what this rank sends.
// The types are plain, as its header needs more of the toolkit than the wheels ship.
#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core.h"

namespace {

constexpr int kSuccess = 0, kSystemError = 2, kInvalidArgument = 4;
enum Type { kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kHalf, kFloat, kDouble, kBfloat16 };
enum Reduction { kSum, kProduct, kMax, kMin, kAverage };

struct Communicator {
  int ranks, rank, device;
};

struct Id {
  char bytes[128];
};

struct Message {
  void* start;
  size_t bytes;
  int type, peer;
  const Communicator* communicator;
  bool is_broadcast;
};

// What is received in a group depends on all that is sent in it.
thread_local int group_depth = 0;
thread_local std::vector<Message> sent, awaited;
std::atomic<int> next_ranks{1};

size_t item_bytes(int type) {
  constexpr size_t kBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return type <= kBfloat16 ? kBytes[type] : 1;
}

template <typename Target>
int give(Target* target, Target value) {
  *target = value;
  return kSuccess;
}

int create(Communicator** made, int ranks, int rank) {
  return rank < 0 || rank >= ranks ? kInvalidArgument : give(made, new Communicator{ranks, rank, dry::current_device()});
}

template <typename Number>
void add_up(void* numbers, size_t count, int ranks) {
  std::for_each_n(static_cast<Number*>(numbers), count, [&](Number& number) { number *= ranks; });
}

int reduce(const void* from, void* to, size_t count, int type, int reduction, int ranks) {
  const size_t bytes = count * item_bytes(type);
  uint64_t numbers[512];
  if (ranks == 1 || reduction == kMax || reduction == kMin || reduction == kAverage) {
    dry::guess(to, from, bytes);
  } else if (reduction == kSum && type != kHalf && type <= kDouble && bytes <= sizeof numbers &&
             dry::peek(numbers, from, bytes)) {
    const auto add = type == kFloat ? add_up<float> : type == kDouble ? add_up<double>
                     : type >= kInt64 ? add_up<uint64_t> : type >= kInt32 ? add_up<uint32_t> : add_up<uint8_t>;
    add(numbers, count, ranks);
    dry::guess(to, numbers, bytes);
  } else {
    dry::forget(to, bytes);
  }
  return kSuccess;
}

#define UNKNOWN(call)                                                                                              \
  "fakekernels: the program reads integers that " call " got from another rank, which a dry run cannot know. Run " \
  "the rank that sends them, or work them out on every rank"

// Zeros for a peer's floats mislead no more than any kernel's. Its integers may be sizes.
void receive(const Message& message, const std::vector<Message>& own) {
  const Message* like = nullptr;
  for (const Message& each : own) {
    const bool is_alike = each.communicator == message.communicator && each.is_broadcast == message.is_broadcast &&
                          each.type == message.type && each.bytes == message.bytes;
    if (is_alike && (!like || each.peer == message.peer)) like = &each;
  }
  if (like) return dry::guess(message.start, like->start, message.bytes);
  if (message.is_broadcast && !dry::is_untouched(message.start, message.bytes)) {
    return dry::guess(message.start, message.start, message.bytes);
  }
  if (message.type >= kHalf) return dry::forget(message.start, message.bytes);
  dry::withhold(message.start, message.bytes, message.is_broadcast ? UNKNOWN("broadcast") : UNKNOWN("recv or scatter"));
}

int settle() {
  if (group_depth) return kSuccess;
  const std::vector<Message> own = std::exchange(sent, {});
  for (const Message& message : std::exchange(awaited, {})) receive(message, own);
  return kSuccess;
}

}  // namespace

// Only the peers could tell the size of a communicator that is split off, so Python does.
EXPORT void dry_cuda_set_next_group_size(int ranks) { next_ranks = ranks; }

EXPORT int ncclGetVersion(int* version) { return give(version, NCCL_VERSION_CODE); }
EXPORT int ncclGetUniqueId(Id* id) { return give(id, Id{}); }
EXPORT const char* ncclGetLastError(Communicator*) { return ""; }
EXPORT int ncclCommGetAsyncError(Communicator*, int* error) { return give(error, kSuccess); }
EXPORT int ncclCommCount(Communicator* group, int* ranks) { return give(ranks, group->ranks); }
EXPORT int ncclCommUserRank(Communicator* group, int* rank) { return give(rank, group->rank); }
EXPORT int ncclCommCuDevice(Communicator* group, int* device) { return give(device, group->device); }
EXPORT int ncclCommRegister(Communicator*, void*, size_t, void** handle) { return give(handle, dry::new_handle()); }

EXPORT int ncclCommInitRank(Communicator** made, int ranks, Id, int rank) { return create(made, ranks, rank); }
EXPORT int ncclCommInitRankConfig(Communicator** made, int ranks, Id, int rank) { return create(made, ranks, rank); }
EXPORT int ncclCommInitRankScalable(Communicator** made, int ranks, int rank) { return create(made, ranks, rank); }

EXPORT int ncclCommInitAll(Communicator** made, int ranks, const int* devices) {
  for (int rank = 0; rank < ranks; ++rank) made[rank] = new Communicator{ranks, rank, devices ? devices[rank] : rank};
  return kSuccess;
}

// Torch's key is the new rank.
EXPORT int ncclCommSplit(Communicator*, int color, int key, Communicator** made) {
  *made = nullptr;
  return color < 0 ? kSuccess : create(made, next_ranks, key);
}

EXPORT int ncclCommShrink(Communicator* group, const int* excluded, int count, Communicator** made) {
  const int before = std::count_if(excluded, excluded + count, [&](int rank) { return rank < group->rank; });
  return create(made, group->ranks - count, group->rank - before);
}

EXPORT int ncclMemAlloc(void** start, size_t bytes) {
  return (*start = dry::allocate(bytes, dry::Place::kDevice)) ? kSuccess : kSystemError;
}

EXPORT int ncclMemFree(void* start) { return dry::release(start), kSuccess; }
EXPORT int ncclRedOpCreatePreMulSum(int* reduction) { return give(reduction, kAverage + 1); }

EXPORT int ncclGroupStart() { return ++group_depth, kSuccess; }
EXPORT int ncclGroupEnd() { return group_depth -= group_depth > 0, settle(); }

EXPORT int ncclGroupSimulateEnd() {
  sent.clear();
  awaited.clear();
  return ncclGroupEnd();
}

EXPORT int ncclSend(void* from, size_t count, int type, int peer, Communicator* group) {
  sent.push_back({from, count * item_bytes(type), type, peer, group, false});
  return settle();
}

EXPORT int ncclRecv(void* to, size_t count, int type, int peer, Communicator* group) {
  awaited.push_back({to, count * item_bytes(type), type, peer, group, false});
  return settle();
}

// Each has a second form, with one more argument at its end.
#define COLLECTIVE(name, ...)                                                   \
  EXPORT int name(__VA_ARGS__);                                                 \
  EXPORT int name##Config(__VA_ARGS__) __attribute__((alias(#name)));           \
  EXPORT int name(__VA_ARGS__)

// Torch gathers into a list by a group of broadcasts, one from each rank.
COLLECTIVE(ncclBroadcast, char* from, char* to, size_t count, int type, int root, Communicator* group) {
  const size_t bytes = count * item_bytes(type);
  if (root == group->rank && to != from) dry::copy(to, from, bytes);
  (root == group->rank ? sent : awaited).push_back({to, bytes, type, root, group, true});
  return settle();
}

EXPORT int ncclBcast(char* buffer, size_t count, int type, int root, Communicator* group) {
  return ncclBroadcast(buffer, buffer, count, type, root, group);
}

COLLECTIVE(ncclAllReduce, char* from, char* to, size_t count, int type, int reduction, Communicator* group) {
  return reduce(from, to, count, type, reduction, group->ranks);
}

COLLECTIVE(ncclReduce, char* from, char* to, size_t count, int type, int reduction, int root, Communicator* group) {
  return root == group->rank ? reduce(from, to, count, type, reduction, group->ranks) : kSuccess;
}

COLLECTIVE(ncclReduceScatter, char* from, char* to, size_t count, int type, int reduction, Communicator* group) {
  return reduce(from + group->rank * count * item_bytes(type), to, count, type, reduction, group->ranks);
}

COLLECTIVE(ncclAllGather, char* from, char* to, size_t count, int type, Communicator* group) {
  return dry::guess(to, from, count * item_bytes(type), group->ranks), kSuccess;
}

COLLECTIVE(ncclAlltoAll, char* from, char* to, size_t count, int type, Communicator* group) {
  return dry::guess(to, from, count * item_bytes(type) * group->ranks), kSuccess;
}

COLLECTIVE(ncclGather, char* from, char* to, size_t count, int type, int root, Communicator* group) {
  return root == group->rank ? ncclAllGather(from, to, count, type, group) : kSuccess;
}

COLLECTIVE(ncclScatter, char* from, char* to, size_t count, int type, int root, Communicator* group) {
  if (root != group->rank) return ncclRecv(to, count, type, root, group);
  return dry::copy(to, from + root * count * item_bytes(type), count * item_bytes(type)), kSuccess;
}

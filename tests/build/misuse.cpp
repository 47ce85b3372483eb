// Programs that must not compile, each beside the variant that must. With no macro defined, all are the right ones.
// Each "expect" line gives a macro and the words that the compiler must then print.
#include <array>
#include <cstdint>
#include <list>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <span>
#include <string>
#include <vector>

struct Pair {
  float first, second;
};

template <>
struct lockstep::ElementOf<Pair> {
  using type = float;
};

namespace {

// expect NO_BASE DerivesFromReplicaInterface
// expect NO_EXECUTE ExecutesRequests
struct OwnReplica
#ifndef NO_BASE
    : lockstep::ReplicaInterface<OwnReplica>
#endif
{
  using device_type = lockstep::Cpu;
  static int rank() { return 0; }
  static int size() { return 1; }
  static int local_rank() { return 0; }
  static int local_size() { return 1; }
  lockstep::Cpu& device() { return cpu; }
#ifndef NO_EXECUTE
  static void execute(const lockstep::Request& /*request*/) {}
#endif
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t /*bytes*/) { return nullptr; }

  lockstep::Cpu cpu;
};

template <lockstep::Replica R>
void misuse(R& replica) {
  std::vector<float> values(3);
  replica.all_reduce(values);
  replica.all_reduce(std::span{values.data(), 2});
  replica.broadcast(values);
  static_cast<void>(lockstep::allocate<float>(replica, 0));

  // expect CONST_BUFFER the buffer is const
#ifdef CONST_BUFFER
  replica.all_reduce(std::span<const float>{values});
#endif
  // expect TEMPORARY the result would be lost
#ifdef TEMPORARY
  replica.broadcast(std::vector<float>(3));
#endif
  // expect LIST side by side in memory
#ifdef LIST
  std::list<float> list;
  replica.all_reduce(list);
#endif
  // expect SHORTS integers of 8, 32 or 64 bits
#ifdef SHORTS
  std::array<std::int16_t, 2> shorts{};
  replica.all_reduce(shorts);
#endif
  // expect POINTER pass std::span{pointer, count}
#ifdef POINTER
  static_cast<void>(replica.broadcast(values.data()));
#endif
  // expect POINTER_AND_COUNT not a pointer and a count
#ifdef POINTER_AND_COUNT
  replica.all_reduce(values.data(), values.size(), lockstep::mean);
#endif
  // expect POINTER_COUNT_AND_ROOT not a pointer and a count
#ifdef POINTER_COUNT_AND_ROOT
  replica.broadcast(values.data(), 3, 0);
#endif
  // expect POINTER_AND_COUNT_IN_GROUP not a pointer and a count
#ifdef POINTER_AND_COUNT_IN_GROUP
  lockstep::CallGroup{}.reduce_scatter(values.data(), 3);
#endif
  lockstep::require_same(replica, {{"count", values.size()}});
  // expect LIST_AS_SETTING a setting is a number
#ifdef LIST_AS_SETTING
  lockstep::require_same(replica, {{"values", values}});
#endif
  // expect STRINGS must be trivially copyable
#ifdef STRINGS
  static_cast<void>(replica.all_gather(std::vector<std::string>{}));
#endif
  lockstep::CallGroup{}.all_reduce(lockstep::device_span(values.data(), 3));
  replica.synchronize();
  // expect GPU_MEMORY_ON_CPU the replica's device is not a GPU
#ifdef GPU_MEMORY_ON_CPU
  replica.all_reduce(lockstep::device_span(values.data(), 3));
#endif
  // expect CONST_GPU_MEMORY the buffer is const
#ifdef CONST_GPU_MEMORY
  lockstep::CallGroup{}.all_reduce(lockstep::device_span<const float>(values.data(), 3));
#endif
  // expect UNTYPED_GPU_MEMORY needs the element type
#ifdef UNTYPED_GPU_MEMORY
  static_cast<void>(lockstep::device_span(static_cast<void*>(values.data()), 3));
#endif
  // expect MAPPED_TO_ANOTHER_SIZE maps to one of the same size
#ifdef MAPPED_TO_ANOTHER_SIZE
  static_cast<void>(replica.all_reduce(Pair{}));
#endif
  // expect RESULT_DROPPED the argument is not changed
#ifdef RESULT_DROPPED
  replica.all_reduce(values[0]);
#endif
}

}  // namespace

void use_replicas() {
  OwnReplica own;
  misuse(own);
  lockstep::AnyReplica<lockstep::Cpu> any{own};
  misuse(any);
  // expect NOT_A_DEVICE CanBeFoundAndNamed
#ifdef NOT_A_DEVICE
  lockstep::OneDevice<float> strategy;
#endif
}

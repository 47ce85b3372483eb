// A replica's membership of one group, and the making of more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/request.hpp>
#include <memory>
#include <span>
#include <string_view>

namespace lockstep {

class Context;

namespace detail {

struct AllToAll;
struct KernelSet;
struct PointToPoint;

/// The interface of all that belongs to one replica in one group: its ranks, call counters, queue, workspace and
/// channels. The whole job is a group too.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  [[nodiscard]] virtual int rank() const noexcept = 0;
  [[nodiscard]] virtual int size() const noexcept = 0;

  /// Equal for replicas on one computer.
  [[nodiscard]] virtual std::size_t computer_of(std::size_t rank) const = 0;

  /// Equal for replicas that share memory, and so have no link between them.
  [[nodiscard]] virtual std::size_t host_of(std::size_t rank) const = 0;

  /// How many collectives it has begun. Any thread may ask.
  [[nodiscard]] virtual std::uint64_t calls() const noexcept = 0;

  /// A collective that reduces nothing.
  virtual void execute(const Request& request) = 0;

  /// `kernels` are those for the type that `request` reduces.
  virtual void run(const Request& request, const KernelSet& kernels) = 0;

  /// Moves a batch that has passed `local_copies`, less the messages to this replica and to `nobody`. With
  /// `Purpose::on_device`, it only has both ends of each compare it.
  virtual void exchange(std::span<const PointToPoint> messages, Purpose purpose) = 0;

  /// Collective: moves the parts of a checked `call`, less the one to this replica. If it returns false, it has only
  /// compared the call with the others', and the parts must follow as messages.
  [[nodiscard]] virtual bool all_to_all(const AllToAll& call) = 0;

  /// Collective: host memory.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) = 0;
};

/// What one replica consists of, in one group.
struct ReplicaSlot {
  Communicator* communicator = nullptr;  ///< Null for a replica that is alone in its job.
  void* device = nullptr;
  Context* context = nullptr;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int host_rank = 0;
  int host_size = 1;
};

/// The interface that makes one replica's groups.
class GroupFactory {
 public:
  GroupFactory() = default;
  GroupFactory(const GroupFactory&) = delete;
  GroupFactory& operator=(const GroupFactory&) = delete;
  virtual ~GroupFactory() = default;

  /// Collective over `parent`. Letting go of the result waits for the group's started calls, and frees it for reuse.
  [[nodiscard]] virtual std::shared_ptr<const ReplicaSlot> split(Communicator& parent, int color,
                                                                 std::string_view name) = 0;
};

}  // namespace detail

}  // namespace lockstep

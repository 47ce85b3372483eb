// The one kind of connection between two processes of a job.
#pragma once

#include <cstdint>
#include <functional>
#include <lockstep/cluster/address.hpp>
#include <lockstep/net/link/close_reason.hpp>
#include <lockstep/net/link/frame.hpp>
#include <lockstep/net/link/link_watch.hpp>
#include <lockstep/net/message.hpp>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

class Stream;

/// The two ends of a connection, by their numeric addresses.
struct LinkEnds {
  Address local = Address();
  Address remote = Address();

  /// Whether both are on this host. The far one may still be a proxy.
  [[nodiscard]] bool is_local() const { return remote.host == local.host || is_loopback_name(remote.host); }
};

/// An authenticated connection that carries messages, with its outbox and its watch. `TcpLink` is the real one, and the
/// tests simulate another. It belongs to the network thread, and ends when its last owner lets go of it.
class Link : public std::enable_shared_from_this<Link> {
 public:
  struct Handlers {
    std::function<void(Link&, Message)> on_message{};
    /// Called at most once, and not after `drop`.
    std::function<void(const CloseReason&)> on_closed{};
    /// The other process has answered a keep-alive connection, while its messages are held up.
    std::function<void()> on_alive{};
  };

  explicit Link(LinkEnds ends) : ends_{std::move(ends)} {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// May be called from a handler too.
  void set_handlers(Handlers handlers) { handlers_ = std::make_shared<const Handlers>(std::move(handlers)); }

  /// The other end is of this job, so it may send long messages.
  void trust(FrameLimits limits = {}) noexcept { limits_ = limits; }

  void send(Message message) { send_frame(frame_of(std::move(message))); }

  /// Queues a frame, which may go to many links. It is dropped if the link is closed or finishing.
  virtual void send_frame(std::shared_ptr<const Frame> frame) = 0;

  /// Sends what is queued and then the end of the stream. The link closes when the other side does the same: closing
  /// with input unread would reset it, and could take the last messages with it.
  virtual void finish() = 0;

  /// Closes it now, and calls no handler.
  virtual void drop() = 0;

  /// Stops reading messages, and once all that is queued has been sent, gives its bytes to another thread. The stream
  /// stays valid as long as the link, whose watch goes on. Call it from the handler of the last message.
  virtual void hand_over(std::function<void(Stream&)> take) = 0;

  [[nodiscard]] virtual bool is_open() const = 0;
  [[nodiscard]] virtual bool has_sent_all() const = 0;

  /// Whether the other end has sent anything at all.
  [[nodiscard]] virtual bool has_spoken() const = 0;

  /// Whether another host has yet to acknowledge what was sent, and has not been silent for the liveness limit.
  [[nodiscard]] bool is_delivering() const {
    return is_open() && watch && watch->silence() < watch->limit() && activity().has_unacknowledged;
  }

  [[nodiscard]] const LinkEnds& ends() const noexcept { return ends_; }

  /// Closes it now, and tells its owner.
  void close(const CloseReason& reason) {
    if (!is_open()) return;
    const auto [self, handlers] = std::pair{shared_from_this(), handlers_};  // the handler may let go of both
    drop();
    if (handlers->on_closed) handlers->on_closed(reason);
  }

  /// @name For `LinkManager`, which keeps the watch.
  /// @{
  std::uint64_t id = 0;  ///< Random, and the same at both ends.
  bool has_dialled = false;
  std::optional<LinkWatch> watch;

  [[nodiscard]] virtual TcpActivity activity() const = 0;

  /// Has the kernel probe the link while it is idle, and keep it for longer than `limit`.
  virtual void keep_alive(Duration limit) = 0;

  void keepalive_answered(TimePoint now) {
    const auto [self, handlers] = std::pair{shared_from_this(), handlers_};
    if (watch) watch->keepalive_answered(now);
    if (is_open() && handlers->on_alive) handlers->on_alive();
  }
  /// @}

 protected:
  /// Closes the link unless it takes a frame of that size.
  [[nodiscard]] bool admits(const FrameHeader& header) {
    if (header.body_bytes <= limits_.body_bytes && header.payload_floats <= limits_.payload_floats) return true;
    close({CloseReason::Cause::not_lockstep, "it sent a message that is too long"});
    return false;
  }

  void deliver(std::string_view body, std::vector<float> payload, TimePoint now) {
    std::optional<Message> message = message_of(body, std::move(payload));
    if (!message) return close({CloseReason::Cause::not_lockstep, "it sent a malformed message"});
    const auto [self, handlers] = std::pair{shared_from_this(), handlers_};
    if (watch) watch->received_message(now);
    if (handlers->on_message) handlers->on_message(*this, std::move(*message));
  }

 private:
  LinkEnds ends_;
  FrameLimits limits_ = kHandshakeLimits;
  std::shared_ptr<const Handlers> handlers_ = std::make_shared<const Handlers>();
};

}  // namespace lockstep::detail

// The `Link` over a TCP socket.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/security_handshake.hpp>
#include <lockstep/net/link/sockets.hpp>
#include <lockstep/net/link/stream.hpp>
#include <lockstep/net/link/tcp_options.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

// Asio's other headers come after ours, which prepares for them.
#include <asio/posix/basic_stream_descriptor.hpp>
#include <asio/post.hpp>

namespace lockstep::detail {

/// Asio only says when the socket is ready. The link never reads past the end of a frame, and moves a bounded amount in
/// each turn, so a long message holds up no heartbeat on another link.
class TcpLink final : public Link {
 public:
  /// It begins in a later turn, so its owner can set handlers first. `security` must outlive it.
  [[nodiscard]] static std::shared_ptr<Link> open(Socket socket, const Security& security, bool has_dialled) {
    const auto link = std::make_shared<TcpLink>(std::move(socket), security, has_dialled);
    link->soon(&TcpLink::secure);
    return link;
  }

  TcpLink(Socket socket, const Security& security, bool is_dialling_end)
      : Link{ends_of(socket)}, readiness_{socket.get_executor()}, stream_{release(socket)} {
    handshake_.emplace(security, stream_, ends(), is_dialling_end);
    set_tcp_no_delay(stream_.descriptor());
    if (ends().is_local()) set_tcp_reno(stream_.descriptor());
    readiness_.assign(stream_.descriptor());
  }

  TcpLink(const TcpLink&) = delete;
  TcpLink& operator=(const TcpLink&) = delete;

  ~TcpLink() override {
    stop_waiting();
    ::shutdown(stream_.descriptor(), SHUT_RDWR);  // or a forked child's copy would keep it open
  }

  void send_frame(std::shared_ptr<const Frame> frame) override {
    if (!is_open_ || is_finishing_) return;
    outbox_.push_back(std::move(frame));
    if (outbox_.size() == 1 && !handshake_) write();
  }

  void finish() override {
    if (is_open_ && !std::exchange(is_finishing_, true) && outbox_.empty() && !handshake_) write();
  }

  void drop() override {
    if (!std::exchange(is_open_, false)) return;
    stop_waiting();
    outbox_.clear();
    // The thread that has the stream would take this for the other end's doing.
    if (!is_handed_over_) ::shutdown(stream_.descriptor(), SHUT_RDWR);
  }

  void hand_over(std::function<void(Stream&)> take) override {
    is_handed_over_ = true;
    take_ = std::move(take);
    if (outbox_.empty()) write();
  }

  [[nodiscard]] bool is_open() const override { return is_open_; }
  [[nodiscard]] bool has_sent_all() const override { return outbox_.empty(); }
  [[nodiscard]] bool has_spoken() const override { return !handshake_ || handshake_->has_received(); }
  [[nodiscard]] TcpActivity activity() const override { return tcp_activity(stream_.descriptor()); }
  void keep_alive(Duration limit) override { set_tcp_keepalive(stream_.descriptor(), limit); }

 private:
  using Readiness = asio::posix::basic_stream_descriptor<Executor>;
  using Member = void (TcpLink::*)();

  static constexpr std::size_t kBytesPerTurn = std::size_t{1} << 20U;

  [[nodiscard]] static LinkEnds ends_of(const Socket& socket) {
    asio::error_code ignored;  // the first read finds a connection that is gone already
    return {address_of(socket.local_endpoint(ignored)), address_of(socket.remote_endpoint(ignored))};
  }

  [[nodiscard]] static File release(Socket& socket) {
    close_on_exec(socket.native_handle());
    return File{socket.release()};
  }

  /// What a frame is being read into.
  struct Incoming {
    std::optional<FrameHeader> header;
    std::string bytes;  // of the header, and then of the body
    std::vector<float> payload;
    std::size_t received = 0;  // of the header, or of the body and the payload
  };

  /// A turn of the link's work. It owns the link only while it runs.
  struct Turn {
    void operator()(const asio::error_code& /*error*/ = {}) const {
      const auto self = std::static_pointer_cast<TcpLink>(link.lock());
      if (self && self->is_open_) ((*self).*member)();
    }

    std::weak_ptr<Link> link;
    Member member;
  };

  void soon(Member member) { asio::post(readiness_.get_executor(), Turn{weak_from_this(), member}); }
  void when(Readiness::wait_type ready, Member member) { readiness_.async_wait(ready, Turn{weak_from_this(), member}); }

  /// Otherwise the network thread would wake for every segment of another thread's data.
  void stop_waiting() noexcept {
    if (readiness_.is_open()) readiness_.release();
  }

  void secure() {
    if (!handshake_) return;
    switch (handshake_->advance()) {
      case SecurityHandshake::Step::wants_read:
        return when(Readiness::wait_read, &TcpLink::secure);
      case SecurityHandshake::Step::wants_write:
        return when(Readiness::wait_write, &TcpLink::secure);
      case SecurityHandshake::Step::failed:
        return close(handshake_->failure());
      case SecurityHandshake::Step::done:
        handshake_.reset();
        write();
        read();
    }
  }

  // A failed write is left for the reader to find, after the messages that may explain it.
  void write() {
    for (std::size_t moved = 0; !outbox_.empty();) {
      if (moved >= kBytesPerTurn) return soon(&TcpLink::write);
      const auto head = std::as_bytes(std::span{outbox_.front()->head});
      const auto payload = std::as_bytes(std::span{outbox_.front()->payload});
      const std::size_t of_head = std::min(sent_, head.size());
      const Transfer result = stream_.write(head.subspan(of_head), payload.subspan(sent_ - of_head));
      if (result.status == Transfer::Status::blocked) return when(Readiness::wait_write, &TcpLink::write);
      moved += result.bytes;
      sent_ += result.bytes;
      if (result.status == Transfer::Status::ended || sent_ == head.size() + payload.size()) {
        outbox_.pop_front();
        sent_ = 0;
      }
    }
    if (is_finishing_) ::shutdown(stream_.descriptor(), SHUT_WR);
    if (!take_) return;
    stop_waiting();
    std::exchange(take_, nullptr)(stream_);
  }

  void read() {
    for (std::size_t moved = 0; is_open_ && !is_handed_over_ && has_owner();) {
      if (moved >= kBytesPerTurn) return soon(&TcpLink::read);
      const std::span<std::byte> room = next_room();
      if (room.empty()) {
        incoming_.header ? finish_frame() : finish_header();
        continue;
      }
      const Transfer result = stream_.read(room);
      if (result.status == Transfer::Status::blocked) return when(Readiness::wait_read, &TcpLink::read);
      if (result.status == Transfer::Status::ended)
        return close({CloseReason::Cause::closed, stream_.describe(result)});
      incoming_.received += result.bytes;
      moved += std::max<std::size_t>(result.bytes, kBytesPerTurn / 256);  // many small messages take time too
    }
  }

  /// Besides the turn that is running. A handler that lets go of a link hears no more from it.
  [[nodiscard]] bool has_owner() const noexcept { return weak_from_this().use_count() > 1; }

  /// Memory is touched only as data comes, so clearing it takes no long turn either.
  template <class Buffer>
  [[nodiscard]] static std::span<std::byte> room_in(Buffer& buffer, std::size_t count, std::size_t received) {
    constexpr std::size_t kElement = sizeof(typename Buffer::value_type);
    if (buffer.empty()) buffer.reserve(count);
    if (received == buffer.size() * kElement)
      buffer.resize(std::min(count, buffer.size() + (kBytesPerTurn / kElement)));
    return std::as_writable_bytes(std::span{buffer}).subspan(received);
  }

  /// Empty once the header, or the rest of the frame, is whole.
  [[nodiscard]] std::span<std::byte> next_room() {
    auto& [header, bytes, payload, received] = incoming_;
    if (!header) return room_in(bytes, FrameHeader::kBytes, received);
    if (received < header->body_bytes) return room_in(bytes, header->body_bytes, received);
    return room_in(payload, header->payload_floats, received - header->body_bytes);
  }

  void finish_header() {
    const FrameHeader header = decode<FrameHeader>(incoming_.bytes).value_or(FrameHeader{});
    if (admits(header)) incoming_ = {.header = header, .bytes = {}, .payload = {}};
  }

  void finish_frame() {
    Incoming whole = std::exchange(incoming_, {});
    deliver(whole.bytes, std::move(whole.payload), Clock::now());
  }

  Readiness readiness_;  // it only borrows the descriptor
  Stream stream_;
  std::optional<SecurityHandshake> handshake_;  // until that is done
  std::deque<std::shared_ptr<const Frame>> outbox_;
  std::size_t sent_ = 0;  // of the first frame
  Incoming incoming_;
  std::function<void(Stream&)> take_;
  bool is_open_ = true;
  bool is_finishing_ = false;
  bool is_handed_over_ = false;
};

}  // namespace lockstep::detail

// A TCP connection that carries control messages.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/net/file.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/message.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// Lives as long as it is reading or writing, or someone holds it. It never reads past the end of a frame.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    std::function<void(Connection&, Message)> on_message;
    /// Called at most once, and not after `drop` or `release`. The reason reads "it ...".
    std::function<void(std::string_view)> on_closed;
  };

  Connection(Socket socket, std::uint32_t generation) : socket_{std::move(socket)}, generation_{generation} {}

  /// Starts reading. May be called again, from a handler too, to replace the handlers.
  void listen(Handlers handlers) {
    const bool first = handlers_ == nullptr;
    handlers_ = std::make_shared<Handlers>(std::move(handlers));
    if (first) read_header();
  }

  void send(const Message& message) {
    if (finishing_ || !is_open()) return;
    outbox_.push_back(encode(message, generation_));
    if (outbox_.size() == 1) write();
  }

  /// Sends what is queued and then the end of the stream. The connection closes when the other side does the same:
  /// closing with input unread would reset it, and could take the last messages with it.
  void finish() {
    finishing_ = true;
    asio::error_code ignored;
    if (outbox_.empty()) socket_.shutdown(Socket::shutdown_send, ignored);  // NOLINT(bugprone-unused-return-value)
  }

  void drop() { close(socket_); }

  /// Gives up the socket, from a handler of the last message that was meant for this object.
  [[nodiscard]] File release() {
    asio::error_code ignored;
    return File{socket_.release(ignored)};
  }

  [[nodiscard]] bool is_open() const { return socket_.is_open(); }

 private:
  void read_header() {
    asio::async_read(socket_, asio::buffer(&header_, sizeof header_),
                     [self = shared_from_this()](const asio::error_code& error, std::size_t) {
                       if (self->still_good(error)) self->read_body();
                     });
  }

  void read_body() {
    if (const std::string_view fault = fault_of(header_, generation_, longest_body_); !fault.empty()) {
      end(fault);
      return;
    }
    body_.resize(header_.length);
    asio::async_read(socket_, asio::buffer(body_),
                     [self = shared_from_this()](const asio::error_code& error, std::size_t) {
                       if (self->still_good(error)) self->deliver();
                     });
  }

  void deliver() {
    auto message = decode(header_.kind, body_);
    if (!message) {
      end("it sent a malformed message");
      return;
    }
    longest_body_ = kMaxBody;
    const auto handlers = handlers_;  // alive even if it replaces itself
    handlers->on_message(*this, std::move(*message));
    if (is_open()) read_header();
  }

  // A failed write is left for the reader to find, after the messages that may explain it.
  void write() {
    asio::async_write(socket_, asio::buffer(outbox_.front()),
                      [self = shared_from_this()](const asio::error_code&, std::size_t) {
                        self->outbox_.pop_front();
                        if (!self->outbox_.empty()) {
                          self->write();
                        } else if (self->finishing_) {
                          self->finish();
                        }
                      });
  }

  bool still_good(const asio::error_code& error) {
    if (error) end(error == asio::error::eof ? "it closed the connection" : "its connection broke: " + error.message());
    return is_open();
  }

  void end(std::string_view why) {
    if (!is_open()) return;
    drop();
    handlers_->on_closed(why);
  }

  Socket socket_;
  std::uint32_t generation_;
  std::shared_ptr<Handlers> handlers_;
  FrameHeader header_;
  std::string body_;
  std::uint32_t longest_body_ = kMaxFirstBody;
  std::deque<std::string> outbox_;
  bool finishing_ = false;
};

}  // namespace lockstep::detail

// Looking a name up without ever waiting for it.
#pragma once

#include <netdb.h>

#include <exception>
#include <lockstep/net/link/sockets.hpp>
#include <new>
// Asio's other headers come after ours, which prepares for them.
#include <asio/post.hpp>
#include <cstring>
#include <functional>
#include <lockstep/cluster/address.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// `getaddrinfo` cannot be interrupted, and Asio's resolver waits for it when it is destroyed, which would let a dead
/// name server outlast the join limit. So each lookup has a thread that is simply left behind.
class Lookup {
 public:
  struct Result {
    std::vector<Tcp::endpoint> endpoints;
    std::string error;  ///< Why there are none.
  };

  explicit Lookup(asio::io_context& context) { mailbox_->context = &context; }
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;

  ~Lookup() {
    const std::scoped_lock lock{mailbox_->mutex};
    mailbox_->context = nullptr;
  }

  /// Call it on the context's thread, where signals are blocked; `done` runs there too.
  void start(const Address& address, std::function<void(Result)> done) const {
    std::thread{[address, done = std::move(done), mailbox = mailbox_]() mutable {
      Result result;
      std::exception_ptr error;
      try {
        result = resolve(address);
      } catch (const std::bad_alloc&) {
        error = std::current_exception();
      }
      const std::scoped_lock lock{mailbox->mutex};
      if (mailbox->context == nullptr) return;
      try {
        asio::post(*mailbox->context, [done = std::move(done), result = std::move(result), error] {
          if (error) std::rethrow_exception(error);
          done(result);
        });
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the lookup never ends, and its deadline does
      }
    }}.detach();
  }

 private:
  struct Mailbox {
    std::mutex mutex;
    asio::io_context* context = nullptr;
  };

  [[nodiscard]] static Result resolve(const Address& address) {
    addrinfo wanted{};
    wanted.ai_socktype = SOCK_STREAM;
    wanted.ai_flags = AI_NUMERICSERV;
    addrinfo* first = nullptr;
    const int error = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &first);
    if (error != 0) return {{}, ::gai_strerror(error)};
    Result result;
    for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
      if (found->ai_family != AF_INET && found->ai_family != AF_INET6) continue;
      std::memcpy(result.endpoints.emplace_back().data(), found->ai_addr, found->ai_addrlen);
    }
    ::freeaddrinfo(first);
    return result;
  }

  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
};

}  // namespace lockstep::detail

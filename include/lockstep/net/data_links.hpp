// The TCP connections that carry collectives between hosts. Each opens when it is first needed.
#pragma once

#include <sys/socket.h>

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <asio/post.hpp>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/dialer.hpp>
#include <lockstep/net/file.hpp>
#include <lockstep/net/frame.hpp>
#include <lockstep/net/plan.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The control thread opens the links, and a replica's thread uses them. Of two workers, the higher one dials.
class DataLinks {
 public:
  DataLinks(asio::io_context& context, const ControlPlan& plan, std::vector<Address> addresses,
            std::uint32_t generation, std::function<void(const Failure&)> fail)
      : context_{&context},
        plan_{&plan},
        addresses_{std::move(addresses)},
        generation_{generation},
        fail_{std::move(fail)},
        links_(addresses_.size()) {}

  /// From the replica's thread: the socket to `worker`, or -1 while it is being opened.
  [[nodiscard]] int socket_to(std::size_t worker) {
    Link& link = links_[worker];
    const int socket = link.published.load(std::memory_order_acquire);
    if (socket < 0 && worker < plan_->self && !std::exchange(link.requested, true)) {
      asio::post(*context_, [this, worker] { dial(worker); });
    }
    return socket;
  }

  // The rest is for the control thread.

  /// Only links that name this job are taken.
  void set_job(std::uint64_t job) noexcept { job_ = job; }

  void accept(const OpenLink& greeting, File socket) {
    const bool expected = greeting.worker > plan_->self && greeting.worker < links_.size();
    if (job_ != 0 && greeting.job == job_ && expected && !links_[greeting.worker].socket) {
      publish(greeting.worker, std::move(socket));
    }
  }

  void stop() {
    for (Attempt& attempt : attempts_) attempt.dialer.stop();
  }

 private:
  struct Link {
    std::atomic<int> published{-1};
    bool requested = false;  // the replica's
    File socket;             // the control thread's
  };

  struct Attempt {
    Attempt(DataLinks& owner, std::size_t worker)
        : dialer{*owner.context_, owner.addresses_[worker],
                 [&owner, worker](Socket socket) { owner.greet(worker, std::move(socket)); },
                 [this](const std::string& why) { last_seen = why; }},
          deadline{*owner.context_, owner.plan_->settings.liveness_timeout} {}

    Dialer dialer;
    Timer deadline;
    std::string last_seen = "no answer";
  };

  void dial(std::size_t worker) {
    Attempt& attempt = attempts_.emplace_back(*this, worker);
    attempt.dialer.start();
    attempt.deadline.async_wait([this, worker, &attempt](const asio::error_code& error) {
      if (error || links_[worker].socket) return;
      attempt.dialer.stop();
      fail_({Failure::Kind::peer_lost,
             text(plan_->name(plan_->self), " cannot reach ", plan_->name(worker), ": ", attempt.last_seen,
                  ". Workers connect to each other as well as to the chief; check that address and any firewall.")});
    });
  }

  void greet(std::size_t worker, Socket socket) {
    // A new socket's buffer always has room for this. If it is broken already, the first collective finds out.
    const std::string greeting = encode(OpenLink{.worker = plan_->self, .job = job_}, generation_);
    ::send(socket.native_handle(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
    asio::error_code ignored;
    publish(worker, File{socket.release(ignored)});
  }

  void publish(std::size_t worker, File socket) {
    links_[worker].socket = std::move(socket);
    links_[worker].published.store(links_[worker].socket.get(), std::memory_order_release);
  }

  asio::io_context* context_;
  const ControlPlan* plan_;
  std::vector<Address> addresses_;
  std::uint32_t generation_;
  std::function<void(const Failure&)> fail_;
  std::vector<Link> links_;
  std::deque<Attempt> attempts_;
  std::uint64_t job_ = 0;
};

}  // namespace lockstep::detail

// Messages of numbers and floats between the tasks of a parameter-server job.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <algorithm>
#include <array>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/net/call.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/setback.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

struct Parcel {
  static constexpr std::size_t kMostNumbers = std::size_t{1} << 26U;

  std::uint64_t kind = 0;
  std::vector<std::uint64_t> numbers{};
  std::vector<float> values{};
};

/// One thread's links to other tasks, each under a number. Nothing moves unless that thread is in `receive` or `work`.
class ParcelPost {
 public:
  struct Arrival {
    std::size_t from = 0;
    std::optional<Parcel> parcel{};  ///< Empty if the link has ended,
    std::string why{};               ///< for this reason.
  };

  /// A parcel with more than `most_values` ends its link.
  ParcelPost(ControlPlan plan, std::size_t most_values) : plan_{std::move(plan)}, most_values_{most_values} {}

  /// Opens a link to that task, or says as an `Arrival` why it could not. Parcels can be sent meanwhile.
  void dial(std::size_t task, std::uint64_t token, std::size_t lane) {
    const std::shared_ptr<Link> link = links_[task] = std::make_shared<Link>(context_, task);
    Attempt& attempt = attempts_.emplace_back(context_);
    attempt.call.emplace(
        context_, plan_, 0, plan_.addresses[task],
        Call::Handlers{.make_hello =
                           [=, this](const asio::ip::address&) {
                             Hello hello = plan_.hello(Intent::parcels, task);
                             hello.token = token;
                             hello.lane = lane;
                             return hello;
                           },
                       .on_welcome =
                           [this, link, &attempt](Connection& connection, const Welcome&) {
                             attempt.deadline.cancel();
                             connection.release([this, link](File socket) { open(link, std::move(socket)); });
                           },
                       .on_refusal = [this, link](const Refusal& refusal) { end(*link, as_clause(refusal.why)); },
                       .on_setback = [&attempt](const Setback& setback) { attempt.last_seen = setback; }});
    attempt.call->start();
    await_link(link, attempt, Clock::now());
  }

  /// From any thread: takes a connection as the link of that number, and ends any earlier one.
  void adopt(std::size_t from, File socket) {
    asio::post(context_, [this, from, socket = std::make_shared<File>(std::move(socket))] {
      if (links_.contains(from)) end(*links_[from], "it has called anew");
      open(links_[from] = std::make_shared<Link>(context_, from), std::move(*socket));
    });
  }

  /// From any thread: ends that link. It gives an `Arrival` even if there was none.
  void hang_up(std::size_t from, std::string why) {
    asio::post(context_, [this, from, why = std::move(why)] {
      links_.contains(from) ? end(*links_[from], why) : arrivals_.push_back({.from = from, .why = why});
    });
  }

  /// Ends all links at once, and gives no `Arrival`.
  void close_all() {
    for (Attempt& attempt : attempts_) {
      if (attempt.call) attempt.call->stop();
    }
    for (const auto& [number, link] : std::exchange(links_, {})) {
      link->has_ended = true;
      ::shutdown(link->socket.native_handle(), SHUT_RDWR);  // or a forked child's copy would keep it open
      close(link->socket);
    }
  }

  /// Does nothing if there is no such link.
  void send(std::size_t to, Parcel parcel) {
    const auto found = links_.find(to);
    if (found == links_.end()) return;
    found->second->outbox.push_back(std::move(parcel));
    if (found->second->outbox.size() == 1 && found->second->socket.is_open()) write(found->second);
  }

  /// Whether every link is open and has sent all that it was given.
  [[nodiscard]] bool is_settled() const {
    return std::ranges::all_of(
        links_, [](const auto& each) { return each.second->socket.is_open() && each.second->outbox.empty(); });
  }

  /// Whether that link has sent all that it was given, or has ended.
  [[nodiscard]] bool has_sent_all(std::size_t to) const {
    const auto found = links_.find(to);
    return found == links_.end() || found->second->outbox.empty();
  }

  /// Takes one small step, or waits for one so long.
  void work(Duration patience) { context_.run_one_for(patience); }

  /// Nothing if none comes within `patience`.
  [[nodiscard]] std::optional<Arrival> receive(Duration patience) {
    const TimePoint deadline = Clock::now() + patience;
    while (arrivals_.empty() && context_.run_one_until(deadline) != 0) {
    }
    if (arrivals_.empty()) return std::nullopt;
    Arrival first = std::move(arrivals_.front());
    arrivals_.pop_front();
    return first;
  }

 private:
  using Head = std::array<std::uint64_t, 3>;  // the kind, and the two counts

  struct Link {
    Link(asio::io_context& context, std::size_t own_number) : socket{context}, number{own_number} {}

    Socket socket;
    std::size_t number;
    bool has_ended = false;
    Head head_in{};
    Head head_out{};
    Parcel incoming;
    std::deque<Parcel> outbox;
  };

  struct Attempt {
    explicit Attempt(asio::io_context& context) : deadline{context} {}

    Setback last_seen;
    Timer deadline;
    std::optional<Call> call;
  };

  /// The task is known to listen. Only its name has the join limit, since DNS can lag behind.
  void await_link(const std::shared_ptr<Link>& link, Attempt& attempt, TimePoint started) {
    attempt.deadline.expires_after(plan_.settings.liveness_timeout + (2 * plan_.heartbeat_interval()));
    attempt.deadline.async_wait([this, link, &attempt, started](const asio::error_code& error) {
      if (error || link->socket.is_open()) return;
      if (attempt.last_seen.sign == Setback::Sign::name && Clock::now() - started < plan_.settings.join_timeout)
        return await_link(link, attempt, started);
      if (attempt.call) attempt.call->stop();
      end(*link, "it cannot be reached: " + attempt.last_seen.words);
    });
  }

  /// Heartbeats do not cross these links, so the kernel probes them.
  void keep_alive(int descriptor) const {
    const auto third = std::chrono::ceil<std::chrono::seconds>(plan_.settings.liveness_timeout / 3).count();
    const int pause = static_cast<int>(std::min<std::int64_t>(third, 3600));
    const int probes = 2;
    const int on = 1;
    ::setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    ::setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &pause, sizeof pause);
    ::setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &pause, sizeof pause);
    ::setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  }

  void open(const std::shared_ptr<Link>& link, File connected) {
    if (link->has_ended) return;
    keep_alive(connected.get());
    stop_pacing_on_loopback(connected.get());
    asio::error_code error;
    link->socket.assign(Tcp::v4(), connected.get(), error);  // NOLINT(bugprone-unused-return-value); any family will do
    if (error) return end(*link, error.message());
    connected.release();
    read_head(link);
    if (!link->outbox.empty()) write(link);
  }

  void end(Link& link, const std::string& why) {
    if (std::exchange(link.has_ended, true)) return;
    close(link.socket);
    const std::size_t number = link.number;
    arrivals_.push_back({.from = number, .why = why});
    links_.erase(number);
  }

  [[nodiscard]] bool still_good(Link& link, const asio::error_code& error) {
    if (error) end(link, ending_of(error));
    return !link.has_ended;
  }

  void read_head(const std::shared_ptr<Link>& link) {
    asio::async_read(link->socket, asio::buffer(link->head_in),
                     [this, link](const asio::error_code& error, std::size_t) {
                       if (still_good(*link, error)) read_body(link);
                     });
  }

  void read_body(const std::shared_ptr<Link>& link) {
    const auto [kind, numbers, values] = link->head_in;
    if (numbers > Parcel::kMostNumbers || values > most_values_)
      return end(*link, "it sent a message that is too long");
    link->incoming = {
        .kind = kind, .numbers = std::vector<std::uint64_t>(numbers), .values = std::vector<float>(values)};
    const std::array<asio::mutable_buffer, 2> body{asio::buffer(link->incoming.numbers),
                                                   asio::buffer(link->incoming.values)};
    asio::async_read(link->socket, body, all_at_once, [this, link](const asio::error_code& error, std::size_t) {
      if (!still_good(*link, error)) return;
      arrivals_.push_back({.from = link->number, .parcel = std::move(link->incoming)});
      read_head(link);
    });
  }

  // A failed write is left for the reader to find.
  void write(const std::shared_ptr<Link>& link) {
    const Parcel& parcel = link->outbox.front();
    link->head_out = {parcel.kind, parcel.numbers.size(), parcel.values.size()};
    const std::array<asio::const_buffer, 3> whole{asio::buffer(link->head_out), asio::buffer(parcel.numbers),
                                                  asio::buffer(parcel.values)};
    asio::async_write(link->socket, whole, all_at_once, [this, link](const asio::error_code&, std::size_t) {
      link->outbox.pop_front();
      if (!link->outbox.empty() && !link->has_ended) write(link);
    });
  }

  /// Asio's own condition moves 64 KiB a system call.
  [[nodiscard]] static std::size_t all_at_once(const asio::error_code& error, std::size_t /*done*/) {
    return error ? 0 : std::size_t{1} << 30U;
  }

  ControlPlan plan_;
  std::size_t most_values_;
  asio::io_context context_;
  asio::executor_work_guard<Executor> work_{context_.get_executor()};
  std::map<std::size_t, std::shared_ptr<Link>> links_;
  std::deque<Attempt> attempts_;
  std::deque<Arrival> arrivals_;
};

}  // namespace lockstep::detail

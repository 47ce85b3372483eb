// A worker's one network thread, and its one port.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/signals.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/failure_state.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/link/log_queue.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/link/port.hpp>
#include <lockstep/net/link/security.hpp>
#include <lockstep/net/link/sockets.hpp>
#include <lockstep/net/link/tcp_attempt.hpp>
#include <lockstep/net/link/tcp_link.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

// Asio's other headers come after ours, which prepares for them.
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>

namespace lockstep::detail {

/// The real `Network`. All links, timers and protocols of a worker live on this thread, which sleeps between
/// heartbeats; other threads reach them by `post` and `call`. Whatever holds a handle or a link must go before it does.
class NetworkThread final : public Network {
 public:
  enum class Listens : bool { no, yes };

  /// Reads the key, and takes the port. @throws what `Security` and `Port` throw; std::system_error without a thread.
  explicit NetworkThread(const ControlPlan& listed, Listens listens = Listens::yes)
      : log_{listed.settings.log}, plan_{listed}, security_{plan_} {
    if (listens == Listens::yes) {
      port_.emplace(context_, plan_);
      if (plan_.self == 0 && plan_.chief_ports > 1) plan_.addresses.front().port = port_->number();
    }
    links_.emplace(*this, plan_);
    thread_ = std::thread{[this] { serve(); }};
  }

  NetworkThread(const NetworkThread&) = delete;
  NetworkThread& operator=(const NetworkThread&) = delete;

  ~NetworkThread() override {
    stop();
    stop_accepting();
  }

  /// @name For any thread.
  /// @{
  [[nodiscard]] const Security& security() const noexcept { return security_; }

  void post(std::function<void()> task) { asio::post(context_, std::move(task)); }

  /// Runs `task` on the network thread, and waits for it. @throws what it throws.
  void call(FunctionRef<void()> task) {
    if (context_.get_executor().running_in_this_thread()) return task();
    if (context_.stopped()) throw Error{out_of_memory_error()};  // see `shut_down`
    std::exception_ptr error;
    bool is_done = false;
    asio::post(context_, [&] {  // a `std::function` would allocate, within a collective that opens a link
      try {
        task();
      } catch (...) {
        error = std::current_exception();
      }
      const std::scoped_lock lock{mutex_};
      is_done = true;
      called_.notify_all();
    });
    std::unique_lock lock{mutex_};
    called_.wait(lock, [&] { return is_done || is_abandoned_; });
    if (!is_done) throw Error{out_of_memory_error()};
    if (error) std::rethrow_exception(error);
  }

  /// For a destructor: runs `begin`, waits up to `limit` for `is_done`, and then runs `end`, whatever has gone wrong.
  /// All three run where the network thread cannot disturb them, and `end` must not throw.
  void shut_down(FunctionRef<void()> begin, Duration limit, FunctionRef<bool()> is_done,
                 FunctionRef<void()> end) noexcept {
    try {
      call(begin);
      static_cast<void>(await(limit, is_done));
      call(end);
    } catch (const std::exception&) {
      abandon();
      end();
    }
  }

  /// The same with only an `end`.
  void shut_down(FunctionRef<void()> end) noexcept {
    try {
      call(end);
    } catch (const std::exception&) {
      abandon();
      end();
    }
  }

  /// For a destructor: waits while `is_delivering`, and then runs `end`. A worker that left during an outage would
  /// answer no keep-alive connection and reset its links, and the others would take it for lost.
  void shut_down_once_delivered(FunctionRef<bool()> is_delivering, FunctionRef<void()> end) noexcept {
    Handle warning;
    const auto schedule_warning = [&] {
      warning = after(kSilenceWarning, [this] {
        warn(text("this worker has finished, but its last messages have not arrived. It keeps trying for up to ",
                  plan_.delivery_limit(), ", or until nothing has been heard for ", plan_.settings.liveness_timeout));
      });
    };
    shut_down(
        schedule_warning, plan_.delivery_limit(), [&] { return !is_delivering(); },
        [&] {
          warning.reset();
          end();
        });
  }

  /// Whether `is_done`, which runs on the network thread, holds within `limit`.
  [[nodiscard]] bool await(Duration limit, FunctionRef<bool()> is_done) {
    return poll_until(limit, [&] {
      bool holds = false;
      call([&] { holds = is_done(); });
      if (!holds) std::this_thread::sleep_for(std::chrono::microseconds{200});
      return holds;
    });
  }

  /// Whether a handler has run out of memory, so that the protocols can no longer be relied on to end a wait.
  [[nodiscard]] bool is_out_of_memory() const noexcept { return is_out_of_memory_.load(); }
  /// @}

  // The rest is for the network thread.

  [[nodiscard]] LinkManager& links() noexcept { return *links_; }  // NOLINT(bugprone-unchecked-optional-access)

  /// Once the services are in the table.
  void start_accepting() {
    if (port_ && !std::exchange(is_accepting_, true)) accept();
  }

  void stop_accepting() noexcept {
    if (!port_ || !port_->acceptor().is_open()) return;
    ::shutdown(port_->acceptor().native_handle(), SHUT_RDWR);  // or a forked child's copy would keep the port
    close(port_->acceptor());
  }

  /// Who is told that a handler has thrown, for as long as the handle lives. `state`, if any, fails even where there is
  /// no memory to run `report`.
  [[nodiscard]] Handle on_exception(std::function<void(const Failure&)> report, FailureState* state = nullptr) {
    std::erase_if(reporters_, [](const auto& reporter) { return reporter.expired(); });
    const auto reporter = std::make_shared<Reporter>(Reporter{std::move(report), state});
    reporters_.emplace_back(reporter);
    return reporter;
  }

  [[nodiscard]] TimePoint now() const override { return Clock::now(); }

  [[nodiscard]] Handle after(Duration delay, std::function<void()> then) override {
    const auto timer = std::make_shared<Timer>(context_, delay);
    timer->async_wait([weak = std::weak_ptr{timer}, then = std::move(then)](const asio::error_code& error) {
      if (!error && !weak.expired()) then();
    });
    return timer;
  }

  [[nodiscard]] Handle connect(const Address& address, ConnectHandlers handlers) override {
    const auto attempt = std::make_shared<TcpAttempt>(context_, *this, security_, std::move(handlers));
    attempt->start(address);
    return attempt;
  }

  [[nodiscard]] std::uint16_t port() const override { return port_ ? port_->number() : 0; }
  [[nodiscard]] Address announced(const std::string& route) const override {
    return port_ ? port_->announced(route) : Address{};
  }
  [[nodiscard]] std::uint64_t random_id() override { return random_token() | 1U; }
  void warn(std::string warning) override { log_.warn(std::move(warning)); }

 private:
  struct Reporter {
    std::function<void(const Failure&)> report;
    FailureState* state;
  };

  void stop() noexcept {
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  /// There is no memory to reach the thread. It ends, and nobody is left waiting for it.
  void abandon() noexcept {
    stop();
    is_out_of_memory_.store(true);
    for (const auto& each : reporters_) {
      const auto reporter = each.lock();
      if (reporter && reporter->state != nullptr) reporter->state->fail_out_of_memory();
    }
    const std::scoped_lock lock{mutex_};
    is_abandoned_ = true;
    called_.notify_all();
  }

  /// It goes on after a handler has thrown, so that the others hear of the failure.
  void serve() noexcept {
    block_signals();
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::bad_alloc&) {
        is_out_of_memory_.store(true);
        report(kOutOfMemory);
      } catch (const std::exception& error) {
        report(error.what());
      }
    }
  }

  void report(std::string_view cause) noexcept {
    for (std::size_t index = 0; index < reporters_.size(); ++index) {  // NOLINT(modernize-loop-convert): it may grow
      const auto reporter = reporters_[index].lock();
      if (!reporter) continue;
      try {
        reporter->report(
            {Failure::Kind::system, text("the networking of ", plan_.name(plan_.self), " failed: ", cause)});
      } catch (const std::exception&) {
        is_out_of_memory_.store(true);
        if (reporter->state != nullptr) reporter->state->fail_out_of_memory();
      }
    }
  }

  void accept() {
    if (!port_ || !port_->acceptor().is_open()) return;
    port_->acceptor().async_accept([this](const asio::error_code& error, Socket socket) {
      if (error == asio::error::operation_aborted) return;
      if (!error || (error == asio::error::no_descriptors && links().drop_idle_caller())) {
        accept();
        if (!error) links().accept(TcpLink::open(std::move(socket), security_, false));
        return;
      }
      accept_pause_ = after(std::chrono::milliseconds{100}, [this] { accept(); });  // at once would spin
      if (port_ && port_->acceptor().is_open())
        links().warn("cannot accept a connection: " + error.message() + "; see ulimit -n");
    });
  }

  LogQueue log_;  // first, so that a blocked sink holds up nothing else at the end
  ControlPlan plan_;
  Security security_;
  asio::io_context context_;
  asio::executor_work_guard<Executor> work_{context_.get_executor()};
  std::optional<Port> port_;
  std::optional<LinkManager> links_;
  std::vector<std::weak_ptr<Reporter>> reporters_;
  Handle accept_pause_;
  bool is_accepting_ = false;
  std::atomic<bool> is_out_of_memory_{false};
  std::mutex mutex_;
  std::condition_variable called_;
  bool is_abandoned_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail

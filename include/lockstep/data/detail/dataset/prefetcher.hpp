// Reading and mapping rounds ahead of the loop, in order. Nothing here makes a collective call.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <lockstep/base/bounded_exit.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/call_guard.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/detail/dataset/batch_maker.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <lockstep/data/detail/dataset/round_reader.hpp>
#include <lockstep/data/detail/dataset/source_deadline.hpp>
#include <lockstep/data/detail/records/used_mappings.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A bounded queue of rounds, and the threads that fill it. One thread calls its members. Whatever the source or the
/// map throws ends up in the `error` of its round.
///
/// With a depth, its threads run from `take` to `pause`; one of them at a time reads, and all map. Without, the caller
/// maps, and one thread reads each round when it is asked for, unless the source is in memory. So the caller is never
/// the one that a source keeps waiting. Threads that have not moved for the progress limit are *abandoned*: they are
/// detached, and nothing that they use may be touched or destroyed again.
class Prefetcher {
 public:
  /// All four must outlive it.
  Prefetcher(const ErasedReplica& replica, const DataPlan& plan, Pipeline& pipeline, const BatchMaker& maker)
      : replica_{&replica},
        plan_{&plan},
        depth_{plan.options.prefetch},
        thread_count_{plan.options.map_threads},
        maker_{&maker},
        reader_{pipeline, plan} {
    if (thread_count_ > 1) deepen(1);
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  /// After `close`, unless it `is_abandoned`.
  ~Prefetcher() { join(); }

  [[nodiscard]] std::size_t depth() const noexcept { return depth_; }
  /// Before the first `take`.
  void deepen(std::size_t least) {
    join();
    depth_ = std::max(depth_, least);
  }

  [[nodiscard]] bool is_abandoned() const noexcept { return is_abandoned_; }
  [[nodiscard]] bool is_open() const noexcept { return is_abandoned_ || reader_.is_open(); }
  void open(const DataPosition& start, const EpochSplit& split) { reader_.open(start, split); }
  /// The examples that the first round has passed so far.
  [[nodiscard]] std::uint64_t skipped() const noexcept { return reader_.monitor().skipped(); }

  /// Closes the reader, and forgets what it has read.
  void close() noexcept {
    reader_.monitor().set_cancelled(true);
    pause();
    if (is_abandoned_) return;
    reader_.monitor().set_cancelled(false);
    const std::scoped_lock lock{mutex_};
    queue_.clear();
    reader_.close();
    has_failed_ = false;
    has_lost_round_ = false;
  }

  /// Stops the threads, each after the read or the piece that it is in. No work is lost.
  void pause() noexcept {
    if (threads_.empty()) return;
    std::unique_lock lock{mutex_};
    demand_ = {};
    while (!wait_briefly(lock, [this] { return !is_reading_ && mapping_ == 0; })) {
      if (!is_abandoned_) continue;
      // The loop has all that it asked for, and may never ask again.
      stall_.log_timeout();
      return;
    }
    lock.unlock();
    if (depth_ > 0) join();  // the other stays, since the source may have thread-local state
  }

  /// The next round, finished; or null if it is still to come after a second at most.
  /// @throws Timeout, and fails the job, if the threads have been abandoned.
  [[nodiscard]] std::unique_ptr<Round> take() {
    const bool is_ahead = depth_ > 0;
    std::unique_lock lock{mutex_};
    if (!await_front(lock, {.rounds = std::max<std::size_t>(depth_, 1), .maps = is_ahead})) return nullptr;
    if (is_ahead) {
      has_work_.notify_one();
    } else {
      demand_ = {};
      if (queue_.front().round->unmapped() != 0) start();
      while (!queue_.front().is_finished) work_on(queue_.front(), lock);
    }
    return pop();
  }

  /// The same, for its `progress` alone. It is the first of at least `count` that are skipped after a `pause`.
  [[nodiscard]] std::unique_ptr<Round> skip(std::size_t count) {
    std::unique_lock lock{mutex_};
    if (!await_front(lock, {.rounds = std::min(count, kMostSkippedAhead), .skips = true})) return nullptr;
    --demand_.rounds;
    const bool is_failed_read = has_failed_ && queue_.size() == 1;
    if (!is_failed_read) queue_.front().round->error = nullptr;  // whether the map has got there is a matter of timing
    return pop();
  }

  /// The finished rounds that come next. No thread touches them again.
  [[nodiscard]] std::vector<Round*> ready() {
    const std::scoped_lock lock{mutex_};
    std::vector<Round*> rounds;
    for (const Entry& entry : queue_) {
      if (!entry.is_finished || entry.round->error) break;
      rounds.push_back(entry.round.get());
    }
    return rounds;
  }

 private:
  /// Enough to even out examples of unequal cost.
  static constexpr std::size_t kPiecesPerThread = 8;

  /// Enough that a seek need not switch threads for each round.
  static constexpr std::size_t kMostSkippedAhead = 256;

  /// What the threads are to do.
  struct Demand {
    std::size_t rounds = 0;  ///< In the queue.
    bool maps = false;
    bool skips = false;

    friend bool operator==(const Demand&, const Demand&) = default;
  };

  struct Entry {
    std::unique_ptr<Round> round;
    std::size_t pieces = 1;
    std::size_t claimed = 0;
    std::size_t done = 0;
    std::size_t first_failed = 0;  ///< The piece that the round's error is from.
    bool is_finished = false;
  };

  template <class Work>
  [[nodiscard]] static std::exception_ptr run_unlocked(std::unique_lock<std::mutex>& lock, Work work) {
    lock.unlock();
    std::exception_ptr error;
    const bool was_making_batch = std::exchange(is_making_batch, true);
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    is_making_batch = was_making_batch;
    lock.lock();
    return error;
  }

  /// Whether the first round is there, and as far as the threads take it.
  [[nodiscard]] bool await_front(std::unique_lock<std::mutex>& lock, const Demand& demand) {
    const auto is_there = [&] { return queue_.empty() ? has_lost_round_ : !demand.maps || queue_.front().is_finished; };
    require_threads();
    const bool is_new = std::exchange(demand_, demand) != demand;
    if (reads_inline()) {
      if (!is_there()) read(lock);
    } else {
      start();
      // A reader that skips is woken for many rounds at once.
      if (demand.skips ? queue_.size() <= demand.rounds / 2 : is_new) has_work_.notify_all();
      if (!wait_briefly(lock, is_there)) {
        require_threads();
        return false;
      }
    }
    if (queue_.empty()) throw Error{out_of_memory_error()};
    return true;
  }

  [[nodiscard]] bool reads_inline() const noexcept { return depth_ == 0 && plan_->source.is_in_memory; }

  void require_threads() const {
    if (!is_abandoned_) return;
    if (!stall_.timeout()) throw Error{out_of_memory_error()};
    fail_job(*replica_, *stall_.timeout());
  }

  /// One part of a wait for the threads.
  template <class Condition>
  [[nodiscard]] bool wait_briefly(std::unique_lock<std::mutex>& lock, const Condition& is_done) noexcept {
    if (is_done() || has_finished_.wait_for(lock, stall_.begin(), is_done)) {
      stall_.end();
      return true;
    }
    if (!is_moving(stall_)) abandon();
    return false;
  }

  /// The idle time of the thread that reads for a caller who maps. Nothing can get that caller out of the map, but the
  /// log and the other replicas can be told.
  void watch_map(std::unique_lock<std::mutex>& lock, StallWatch& watch) {
    const bool is_watching = mapping_ != 0 && !watch.timeout();
    if (!is_watching) watch.end();
    const Duration interval = is_watching ? watch.begin() : std::chrono::milliseconds{250};
    if (has_work_.wait_for(lock, interval) == std::cv_status::no_timeout || !is_watching || mapping_ == 0) return;
    if (is_moving(watch) || !watch.timeout()) return;
    watch.log_timeout();
    if (replica_->context() != nullptr) try_allocating([&] { replica_->context()->fail(*watch.timeout()); });
  }

  [[nodiscard]] bool is_moving(StallWatch& watch) const noexcept {
    return watch.check(reader_.monitor().reads() + pieces_done_, [this] { return awaited(); });
  }

  [[nodiscard]] std::string awaited() const {
    for (const Entry& entry : queue_) {
      if (entry.is_finished || entry.claimed == 0 || entry.round->indices.empty()) continue;
      return text("the map, in the batch that begins with ", name_of_example(plan_->source, entry.round->indices[0]));
    }
    return name_of_example(plan_->source, reader_.monitor().index());
  }

  /// Nothing can interrupt a user's function, or a read from a server that is gone.
  void abandon() noexcept {
    bound_exit();
    is_abandoned_ = is_ending_ = true;
    reader_.monitor().set_cancelled(true);
    has_work_.notify_all();
    for (std::thread& thread : threads_) thread.detach();
    threads_.clear();
  }

  void start() {
    try {
      while (threads_.size() < thread_count_) threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error& error) {
      throw Error{text("a data set cannot start its ", counted(thread_count_, "thread"), ": ", error.what())};
    }
  }

  /// While the threads are idle.
  void join() noexcept {
    if (threads_.empty()) return;
    {
      const std::scoped_lock lock{mutex_};
      is_ending_ = true;
    }
    has_work_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
    is_ending_ = false;
  }

  void serve() {
    std::unique_lock lock{mutex_};
    for (StallWatch map_watch{*replica_}; !is_ending_;) {
      const auto is_open = [](const Entry& entry) { return entry.claimed < entry.pieces; };
      const auto open = demand_.maps ? std::ranges::find_if(queue_, is_open) : queue_.end();
      const bool can_read =
          !reads_inline() && !is_reading_ && !has_failed_ && !has_lost_round_ && queue_.size() < demand_.rounds;
      // Reading cannot be shared, so it comes first where others are there to map.
      if (can_read && (thread_count_ > 1 || open == queue_.end())) {
        read(lock);
      } else if (open != queue_.end()) {
        work_on(*open, lock);
      } else if (depth_ == 0) {
        watch_map(lock, map_watch);
      } else {
        has_work_.wait(lock);
      }
    }
  }

  void read(std::unique_lock<std::mutex>& lock) {
    is_reading_ = true;
    std::unique_ptr<Round> round;
    const std::exception_ptr error = run_unlocked(lock, [&, demand = demand_] {
      UsedMappings used;
      const UsedMappings::Recording recording{demand.maps ? &used : nullptr};
      round = reader_.read(demand.skips);
      round->mappings = std::move(used);
    });
    is_reading_ = false;
    has_lost_round_ = !try_allocating([&] { enqueue(std::move(round), error); });
    if (has_lost_round_ || !demand_.maps) has_finished_.notify_one();
    if (demand_.maps) has_work_.notify_all();
  }

  /// On any thread, without the lock.
  void map(Round& round, Shard part) {
    UsedMappings used;
    const UsedMappings::Recording recording{depth_ > 0 ? &used : nullptr};
    maker_->map(round, part);
    const std::scoped_lock lock{mutex_};
    round.mappings.add(used);
  }

  void enqueue(std::unique_ptr<Round> round, const std::exception_ptr& error) {
    if (error) {
      round = std::make_unique<Round>();
      round->error = error;
    }
    round->number = reads_++;
    const std::size_t pieces = std::clamp<std::size_t>(round->unmapped(), 1, kPiecesPerThread * thread_count_);
    queue_.push_back({.round = std::move(round), .pieces = pieces});
    if (error) has_failed_ = true;
  }

  void work_on(Entry& entry, std::unique_lock<std::mutex>& lock) {
    Round& round = *entry.round;
    const std::size_t piece = entry.claimed++;
    ++mapping_;
    if (!round.error) {
      auto error = run_unlocked(lock, [&] { map(round, even_shard(round.unmapped(), entry.pieces, piece)); });
      if (error && (!round.error || piece < entry.first_failed)) {  // the earliest, whichever thread was quickest
        round.error = std::move(error);
        entry.first_failed = piece;
      }
    }
    ++pieces_done_;
    if (++entry.done == entry.pieces && !is_abandoned_) {
      if (!round.error) round.error = run_unlocked(lock, [&] { maker_->finish(round); });
      entry.is_finished = true;
    }
    --mapping_;
    if (entry.is_finished || !demand_.maps) has_finished_.notify_one();
  }

  [[nodiscard]] std::unique_ptr<Round> pop() {
    std::unique_ptr<Round> round = std::move(queue_.front().round);
    queue_.pop_front();
    return round;
  }

  const ErasedReplica* replica_;
  const DataPlan* plan_;
  std::size_t depth_;
  std::size_t thread_count_;
  const BatchMaker* maker_;
  RoundReader reader_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_finished_;
  std::deque<Entry> queue_;
  std::size_t reads_ = 0;
  Demand demand_;
  bool is_reading_ = false;
  std::size_t mapping_ = 0;  // threads that are in a piece
  bool is_ending_ = false;
  bool has_failed_ = false;
  bool has_lost_round_ = false;  // there was no memory to queue it
  std::uint64_t pieces_done_ = 0;
  StallWatch stall_{*replica_};  // while the caller waits
  bool is_abandoned_ = false;
};

}  // namespace lockstep::detail

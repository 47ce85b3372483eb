// A replica as a data set uses it, with its type erased.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

class DataPeers {
 public:
  template <Replica R>
  explicit DataPeers(R& replica)
      : execute_{executor_of<void>(replica)},
        health_{HealthAccess::of(replica)},
        rank_{static_cast<std::size_t>(replica.rank())},
        size_{static_cast<std::size_t>(replica.size())},
        local_rank_{static_cast<std::size_t>(replica.local_rank())} {}

  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::size_t local_rank() const noexcept { return local_rank_; }

  /// Null unless this replica counts batches for the status lines.
  [[nodiscard]] std::shared_ptr<StepCounter> steps() const {
    return health_ != nullptr ? health_->steps(local_rank_) : nullptr;
  }

  /// Null unless the job is elastic.
  [[nodiscard]] ElasticSeat* elastic_seat() const noexcept {
    return health_ != nullptr ? health_->elastic_seat() : nullptr;
  }

  /// Only the chief speaks, so a job has each line once.
  void log(LogLevel level, const std::string& message) const {
    if (rank_ == 0) write_log(health_ != nullptr ? health_->log() : LogSink{}, level, message);
  }

  /// Collective: every replica's `own`, in rank order. If any gives an `error` that is a `DataError` or a
  /// `ConfigError`, all throw the first of those. Any other is the trainer's own, and is rethrown here alone.
  template <class Report>
  [[nodiscard]] std::vector<Report> exchange(const Report& own, const std::exception_ptr& error,
                                             Purpose purpose) const {
    struct Entry {
      Report report;
      Fault fault;
      std::uint64_t length;
    };
    static_assert(std::has_unique_object_representations_v<Entry>);
    std::string message;
    const Fault fault = classify(error, message);
    std::vector<Entry> entries(size_, Entry{own, fault, message.size()});
    execute_(
        {.kind = Collective::all_gather, .data = entries.data(), .count = size_ * sizeof(Entry), .purpose = purpose});

    std::vector<Report> reports;
    reports.reserve(size_);
    for (const Entry& entry : entries) {
      if (entry.fault != Fault::none) {
        message.resize(entry.length);
        execute_(request_on(std::as_writable_bytes(std::span{message}), Collective::broadcast, sum,
                            static_cast<int>(reports.size())));
        const auto is_alike = [&](const Entry& other) { return other.length == entry.length; };
        if (!std::ranges::all_of(entries, is_alike)) message = text("replica ", reports.size(), ": ", message);
        if (entry.fault == Fault::config) throw ConfigError{message};
        throw DataError{message};
      }
      reports.push_back(entry.report);
    }
    return reports;
  }

 private:
  enum class Fault : std::uint64_t { none, config, data };

  [[nodiscard]] static Fault classify(const std::exception_ptr& error, std::string& message) {
    if (!error) return Fault::none;
    try {
      std::rethrow_exception(error);
    } catch (const ConfigError& caught) {
      message = cause_of(caught);
      return Fault::config;
    } catch (const DataError& caught) {
      message = cause_of(caught);
      return Fault::data;
    }
  }

  Execute execute_;
  const Health* health_;
  std::size_t rank_;
  std::size_t size_;
  std::size_t local_rank_;
};

}  // namespace lockstep::detail

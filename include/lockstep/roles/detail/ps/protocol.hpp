// What the tasks of a parameter-server job send each other: the type, the record and the values of a `PsMessage`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/data/detail/position_fields.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/roles/detail/ps/batch_scheduler.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Each says which record it carries, if any. A *version* is the number of steps that the weights have had.
enum class PsMessageType : std::uint8_t {
  hello,  ///< First on every link: a `Digest` of the `ServerOptions`.

  // To a ps. It answers all but the last two with `reply`.
  pull,    ///< A `PullRequest`. The reply has the `Version`, and the slices' values.
  push,    ///< A `PushRequest`, with the slices' gradients. They are only staged.
  assign,  ///< From the chief: a `Version`, with the weights and slots.
  fetch,   ///< From the chief: the least `Version`. The reply has the weights and slots.
  apply,   ///< From the dispatcher: an `ApplyRequest`.
  end,

  // To the dispatcher.
  start,       ///< From the chief: a `TrainingPlan`.
  next_batch,  ///< A `Digest` of the batches wanted. It is answered with `batch`, `save` or `done`.
  pushed,      ///< A `PushReport`. The reply is a `PushResult`.
  saved,
  stop,
  disk,          ///< From another worker, after its `hello` and after each `search`: a `DiskReport`.
  search,        ///< From the chief: a `DiskRequest`, which is passed on. The reply has every worker's `DiskReport`.
  search_ended,  ///< From the chief. It is passed on too.
  finished,      ///< The last from a task that has not failed. A ps sends it too, after `end`.

  // To a worker.
  reply,
  other_model,    ///< Unasked, if its `hello` differs,
  other_batches,  ///< or its `next_batch` does.
  batch,          ///< A `BatchAssignment`.
  save,           ///< The `TrainingProgress`,
  done            ///< and here too.
};

struct Digest {
  std::uint64_t value = 0;
};

struct Version {
  std::uint64_t value = 0;
};

/// Some rows of one tensor.
struct TensorSlice {
  std::size_t tensor = 0;
  std::optional<std::vector<std::uint64_t>> rows{};  ///< Empty for all that the ps holds.
};

/// The most rows that one request may list, where a slice counts as two more,
inline constexpr std::size_t kMaxRequestRows = std::size_t{1} << 26U;
/// and so the longest record.
inline constexpr std::size_t kMaxPsRecordBytes = (9 * kMaxRequestRows) + 4096;

struct PullRequest {
  std::uint64_t least_version = 0;
  std::vector<TensorSlice> slices{};
};

struct PushRequest {
  std::uint64_t serial = 0;  ///< Of the `BatchAssignment`.
  std::vector<TensorSlice> slices{};
};

/// Makes a step of staged gradients. Those up to `last_serial` that are not `outstanding` are never wanted after it.
struct ApplyRequest {
  struct Term {
    std::uint64_t serial = 0;
    std::uint64_t examples = 0;
  };

  std::uint64_t version = 0;  ///< After the step.
  std::uint64_t last_serial = 0;
  std::vector<Term> terms{};
  std::vector<std::uint64_t> outstanding{};
};

/// Every ps has staged a worker's gradients.
struct PushReport {
  std::uint64_t serial = 0;
  std::uint64_t pulled_version = 0;
};

struct PushResult {
  bool is_accepted = false;
};

/// What the chief wants done with the candidates of some workers' searches for a checkpoint.
struct DiskRequest {
  struct NamedValue {
    std::string name;
    std::string value;
  };

  std::vector<std::size_t> workers{};
  bool loads = false;  ///< Otherwise it verifies.
  std::vector<NamedValue> settings{};

  [[nodiscard]] Descriptions descriptions() const {
    Descriptions all;
    for (const auto& [name, value] : settings) all[name] = value;
    return all;
  }
};

struct DiskReport {
  Findings findings{};
  std::optional<Failure> failure{};
  std::optional<TrainingProgress>
      loaded{};  ///< Its checkpoint's step is the first. Then the message has the weights and slots.

  /// Whether its worker waits for a `search` or a `search_ended`.
  [[nodiscard]] bool awaits_request() const noexcept { return findings.candidate && !loaded; }
};

// The fields of each record, in their order on the wire. A change needs a new `Greeting::kVersion`.
// clang-format off
inline auto fields(Digest& m) { return std::tie(m.value); }
inline auto fields(Version& m) { return std::tie(m.value); }
inline auto fields(TensorSlice& m) { return std::tie(m.tensor, m.rows); }
inline auto fields(PullRequest& m) { return std::tie(m.least_version, m.slices); }
inline auto fields(PushRequest& m) { return std::tie(m.serial, m.slices); }
inline auto fields(ApplyRequest::Term& m) { return std::tie(m.serial, m.examples); }
inline auto fields(ApplyRequest& m) { return std::tie(m.version, m.last_serial, m.terms, m.outstanding); }
inline auto fields(PushReport& m) { return std::tie(m.serial, m.pulled_version); }
inline auto fields(PushResult& m) { return std::tie(m.is_accepted); }
inline auto fields(DiskRequest::NamedValue& m) { return std::tie(m.name, m.value); }
inline auto fields(DiskRequest& m) { return std::tie(m.workers, m.loads, m.settings); }
inline auto fields(DiskReport& m) { return std::tie(m.findings, m.failure, m.loaded); }
inline auto fields(TrainingProgress& m) { return std::tuple_cat(fields(m.position), std::tie(m.first_step)); }
inline auto fields(TrainingPlan& m) {
  return std::tuple_cat(std::tie(m.examples, m.global_batch, m.epochs, m.digest), fields(m.start));
}
inline auto fields(BatchAssignment& m) { return std::tie(m.serial, m.first, m.count, m.progress); }
// clang-format on

/// Thrown for a message that is not what its type says, which no task of this release sends.
struct MalformedMessage {};

[[nodiscard]] inline PsMessage make_message(PsMessageType type) { return {.type = static_cast<std::uint8_t>(type)}; }

template <class Record>
[[nodiscard]] PsMessage make_message(PsMessageType type, const Record& record, std::vector<float> values = {}) {
  return {.type = static_cast<std::uint8_t>(type), .body = encode(record), .values = std::move(values)};
}

[[nodiscard]] inline bool is(const PsMessage& message, PsMessageType type) {
  return message.type == static_cast<std::uint8_t>(type);
}

/// @throws MalformedMessage
template <class Record>
[[nodiscard]] Record record_of(const PsMessage& message) {
  std::optional<Record> record = decode<Record>(message.body);
  if (!record) throw MalformedMessage{};
  return std::move(*record);
}

}  // namespace lockstep::detail

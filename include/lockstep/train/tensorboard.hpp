// Scalars for TensorBoard. It needs protozero, so `lockstep.hpp` does not include it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/detail/event_file.hpp>
#include <memory>
#include <string_view>

namespace lockstep {
/// Writes scalars for `tensorboard --logdir FOLDER`:
///
///     lockstep::TensorBoardWriter board{replica, "runs/first"};
///     board.scalar("loss", loss, step);
///
/// Only the chief's writer writes, so every replica can run the same code. Nothing here is collective. Each writer adds
/// a file to the folder, and each of its curves replaces the earlier points of that tag from its first step on. If an
/// earlier writer of that tag is still writing, it warns and moves to a subfolder. It can be moved, and one thread at a
/// time may use it.
class TensorBoardWriter {
 public:
  /// Creates `folder`, a string or a `std::filesystem::path`, and its parents. It keeps no reference to `replica`.
  /// @throws DataError, on the chief, if it cannot write there.
  template <Replica R>
  TensorBoardWriter(R& replica, const FileName& folder) {
    if (!replica.is_chief()) return;
    const Context* const context = detail::context_of(replica);
    file_ = std::make_unique<detail::EventFile>(folder, context != nullptr ? context->sink : LogSink{},
                                                context != nullptr ? context->elastic : nullptr);
  }

  /// Adds a point to the curve `tag`, as a `float`. On return a TensorBoard on this machine can read it, and killing
  /// the process does not lose it. Bytes of `tag` that are not UTF-8 are spelled out, as `\xff`. A full disk is a
  /// warning in the strategy's log, and up to 1 MiB of points wait for room.
  /// @throws ConfigError, on any replica, if `step` is negative or `tag` does not have 1 to 1024 bytes.
  template <class Number>
    requires std::constructible_from<float, Number>
  void scalar(std::string_view tag, Number value, Count step) {
    if (tag.empty() || tag.size() > kMaxTagBytes) {
      throw ConfigError{detail::text("the tag ", detail::in_quotes(tag), " has ", tag.size(),
                                     " bytes, but a scalar's tag has 1 to ", kMaxTagBytes)};
    }
    const auto checked = static_cast<std::int64_t>(step.checked("a scalar's step", 0, INT64_MAX));
    if (file_) file_->scalar(detail::as_utf8(tag), static_cast<float>(value), checked);
  }

  /// Waits until the disk has all points, so that they outlast the machine and show on a network file system.
  /// @throws DataError, on the chief, if it does not take them. The writer stays usable.
  void flush() {
    if (file_) file_->flush();
  }

 private:
  static constexpr std::size_t kMaxTagBytes = 1024;

  std::unique_ptr<detail::EventFile> file_;  // null but on the chief
};

}  // namespace lockstep

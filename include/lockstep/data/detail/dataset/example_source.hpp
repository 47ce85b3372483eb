// A data set's source, with the type of its examples erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/read_monitor.hpp>
#include <lockstep/data/paths.hpp>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

enum class SourceKind : std::uint8_t { indexed, stream, files, per_replica };

/// What can be known of a source without reading it.
struct SourceFacts {
  SourceKind kind = SourceKind::stream;
  std::uint64_t size = 0;  ///< Examples if indexed, or files.
  bool is_single_pass = false;
  bool is_in_memory = false;     ///< Reading it cannot wait for anything.
  const Paths* paths = nullptr;  ///< Record files that are still to be listed.
  std::vector<std::string> files{};
};

/// A source as the untyped code sees it. That decides which examples to take, and names each by a *key*: its index in
/// an indexed source, or else the number of the slot in which the source holds it.
class ExampleSource {
 public:
  ExampleSource() = default;
  ExampleSource(const ExampleSource&) = delete;
  ExampleSource& operator=(const ExampleSource&) = delete;
  virtual ~ExampleSource() = default;

  /// Fills in what differs from the defaults.
  virtual void examine(SourceFacts& facts) = 0;

  /// For an indexed source: its examples just now.
  [[nodiscard]] virtual std::size_t size() { return 0; }

  /// @name For all others. Each stream that is open at a time has a *lane*; only files can have several.
  /// @{
  virtual void make_lanes(std::size_t /*count*/) {}
  /// Starts an epoch's stream, or that of one `file`.
  virtual void open(std::size_t /*lane*/, const InputShard& /*shard*/, const std::string& /*file*/) {}
  virtual void close(std::size_t /*lane*/) noexcept {}
  /// Reads one example into `slot`, which is empty or the first unused one. False at the end of the stream.
  [[nodiscard]] virtual bool read(std::size_t /*lane*/, std::size_t /*slot*/) { return false; }
  /// The bytes of an example that is a number or a range of numbers, and otherwise none.
  [[nodiscard]] virtual std::span<const std::byte> bytes_in(std::size_t /*slot*/) const noexcept { return {}; }
  virtual void empty_slot(std::size_t /*slot*/) noexcept {}
  /// Ends all slots and lanes.
  virtual void close_all() noexcept {}
  /// @}

  ReadMonitor monitor;
};

}  // namespace lockstep::detail

// A part of a file, mapped for one pass from its start to its end.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/bytes.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/mapping.hpp>
#include <span>

namespace lockstep::detail {

/// A mapping that slides along a file, so that the process's memory does not grow with the file.
class MappedWindow {
 public:
  /// The bytes of a regular file from `offset` on: `wanted` or more, unless it ends first. Empty if nothing is left, or
  /// it cannot be mapped. What was mapped before is gone.
  [[nodiscard]] std::span<std::byte> move_to(const InputFile& file, std::uint64_t offset, std::size_t wanted) {
    mapping_.reset();
    const std::uint64_t end = std::min(file.size(), offset + std::max(wanted, kLeastBytes));
    if (end <= offset) return {};
    const std::uint64_t start = offset - (offset % kLargestPage);
    size_ = end - start;
    void* const memory =
        ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.descriptor(), static_cast<off_t>(start));
    if (memory == MAP_FAILED) return {};
    mapping_ = {static_cast<std::byte*>(memory), Unmap{size_}};
    fetched_ = (offset - start) / kPiece * kPiece;
    return std::span{mapping_.get(), size_}.subspan(offset - start);
  }

  explicit operator bool() const noexcept { return mapping_ != nullptr; }

  /// The CRC-32C of `bytes`, which lie in the window, after those of the last call.
  [[nodiscard]] std::uint32_t checksum(std::span<const std::byte> bytes) noexcept {
    if (crc_fetches_well(bytes.size())) {
      fetched_ = static_cast<std::size_t>(bytes.data() + bytes.size() - mapping_.get()) / kPiece * kPiece;
      return crc32c(bytes);
    }
    std::uint32_t crc = 0;
    while (!bytes.empty()) {
      const auto piece = bytes.first(std::min(bytes.size(), kPiece));
      bytes = bytes.subspan(piece.size());
      while (mapping_.get() + std::min(fetched_, size_) < bytes.data()) fetch_ahead();
      crc = crc32c(piece, crc);
    }
    return crc;
  }

 private:
  static constexpr std::size_t kLeastBytes = std::size_t{4} << 20U;
  static constexpr std::size_t kLargestPage = std::size_t{64} << 10U;
  static constexpr std::size_t kStreams = 4;
  static constexpr std::size_t kBlock = kStreams * kSmallPage;
  static constexpr std::size_t kPiece = 2048;

  /// The processor's own prefetcher starts anew in each page. For each piece that is read, this asks for as many bytes
  /// of the next block, from four pages side by side, which keeps more of them on their way.
  void fetch_ahead() noexcept {
    const std::size_t next_block = fetched_ - (fetched_ % kBlock) + kBlock;
    const std::size_t first = next_block + (fetched_ % kBlock / kStreams);
    fetched_ += kPiece;
    if (next_block + kBlock > size_) return;
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      for (std::size_t line = 0; line < kPiece / kStreams; line += 64) {
        __builtin_prefetch(mapping_.get() + first + (stream * kSmallPage) + line, 0, 2);
      }
    }
  }

  Mapping mapping_{nullptr, Unmap{0}};
  std::size_t size_ = 0;
  std::size_t fetched_ = 0;
};

}  // namespace lockstep::detail

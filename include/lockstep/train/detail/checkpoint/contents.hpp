// What goes into a checkpoint, and in which order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/weight_order.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The state's tensors in the order of a file, which keeps each aligned.
[[nodiscard]] inline std::vector<const std::pair<const std::string, ListedTensor>*> widest_first(
    const Listing& listing) {
  std::vector<const std::pair<const std::string, ListedTensor>*> order;
  for (const std::size_t element_bytes : {8U, 4U, 2U, 1U}) {
    for (const auto& entry : listing.tensors) {
      if (entry.second.element_bytes() == element_bytes) order.push_back(&entry);
    }
  }
  return order;
}

/// As a header has them.
[[nodiscard]] inline Descriptions stored_settings(std::span<const Setting> settings) {
  Descriptions stored;
  for (const auto& [name, value] : descriptions_of(settings)) stored[as_utf8(name)] = as_utf8(value);
  return stored;
}

/// A checkpoint's header, but for what `seal_header` adds.
class HeaderBuilder {
 public:
  /// With the state's tensors, whose digests `digest_of` gives, in the order of the file.
  HeaderBuilder(const Listing& listing, const Descriptions& settings,
                FunctionRef<TensorDigest(const std::string&)> digest_of) {
    for (const auto& [name, value] : settings) header_.metadata[text(kSettingKeys, name)] = value;
    for (const auto* const entry : widest_first(listing)) {
      const auto& [name, tensor] = *entry;
      add(name, std::string{tensor.dtype}, tensor.layout.shape, digest_of(name));
      if (!tensor.order.empty()) header_.metadata[text(kOrderKeys, name)] = order_text(tensor.order);
    }
  }

  /// With all of a `header`.
  explicit HeaderBuilder(SafetensorsHeader header) : header_{std::move(header)} {
    for (const auto& entry : header_.tensors) bytes_ += entry.second.end - entry.second.begin;
  }

  void add_own(const std::string& name, std::size_t rank, const TensorDigest& digest) {
    add(own_tensor_name(name, rank), "U8", {digest.bytes}, digest);
  }

  [[nodiscard]] const SafetensorsHeader& header() const noexcept { return header_; }
  [[nodiscard]] std::size_t data_bytes() const noexcept { return bytes_; }

 private:
  void add(const std::string& name, std::string dtype, std::vector<std::size_t> shape, const TensorDigest& digest) {
    header_.tensors[name] = {std::move(dtype), std::move(shape), bytes_, bytes_ + digest.bytes};
    header_.metadata[checksum_key(name)] = checksum_text(digest.crc);
    if (digest.not_finite != 0) header_.metadata[text(kNotFiniteKeys, name)] = text(digest.not_finite);
    bytes_ += digest.bytes;
  }

  SafetensorsHeader header_;
  std::size_t bytes_ = 0;
};

/// The bytes of data that a checkpoint of the state has at least, were every replica's objects as large as this one's.
/// @throws ConfigError if its header could pass the limits.
[[nodiscard]] inline std::size_t require_storable(const StateCore& state, const Descriptions& settings) {
  HeaderBuilder worst{state.listing, settings, [&](const std::string& name) {
                        const ListedTensor& tensor = state.listing.tensors.at(name);
                        return TensorDigest{.bytes = tensor.total_bytes(), .not_finite = tensor.layout.total};
                      }};
  for (const auto& [name, own] : state.listing.own) {
    for (std::size_t rank = 0; rank < state.replica.size(); ++rank)
      worst.add_own(name, rank, {.bytes = own.bytes().size(), .not_finite = own.bytes().size()});
  }
  SafetensorsHeader header = worst.header();
  seal_header(header, {});
  static_cast<void>(encode_header(header));
  return worst.data_bytes();
}

/// The state as one save finds it.
class CheckpointContents {
 public:
  /// Collective: asks the trainer for the replicas' own bytes, and takes the checksums of all.
  CheckpointContents(const StateCore& state, std::uint64_t step)
      : state_{&state}, own_{collect_own_values(state, step, Purpose::save)}, digests_{state, own_, Purpose::save} {}

  [[nodiscard]] const StateDigests& digests() const noexcept { return digests_; }

  [[nodiscard]] HeaderBuilder described_with(const Descriptions& settings) const {
    HeaderBuilder builder{state_->listing, settings, [&](const std::string& name) { return digests_.whole(name); }};
    for (const auto& entry : own_) {
      for (std::size_t rank = 0; rank < state_->replica.size(); ++rank)
        builder.add_own(entry.first, rank, digests_.on(rank, entry.first));
    }
    return builder;
  }

  /// Collective: gives the chief's `sink` the data of the listed tensors, which come first in a file.
  void gather_tensors(WindowedTransfer::Sink sink) const {
    WindowedTransfer transfer{*state_, Purpose::save};
    for (const auto* const entry : widest_first(state_->listing)) transfer.gather(entry->second, sink);
  }

  /// Collective: the same for the rest.
  void gather_own_bytes(WindowedTransfer::Sink sink) const {
    WindowedTransfer transfer{*state_, Purpose::save};
    for (const auto& [name, value] : own_) {
      if (state_->replica.is_chief()) sink(value.bytes());
      for (std::size_t rank = 1; rank < state_->replica.size(); ++rank)
        transfer.send(rank, {0}, digests_.on(rank, name).bytes, value.bytes(), sink);
    }
  }

 private:
  const StateCore* state_;
  OwnValues own_;
  StateDigests digests_;
};

}  // namespace lockstep::detail

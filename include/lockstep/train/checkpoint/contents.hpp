// What goes into a checkpoint, and in which order.
#pragma once

#include <cstddef>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/safetensors.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/own_bytes.hpp>
#include <lockstep/train/state/windows.hpp>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

class CheckpointContents {
 public:
  /// Collective: asks the trainer for the replicas' own bytes.
  explicit CheckpointContents(const StateCore& state) : peers_{&state.peers} {
    for (const std::size_t element_bytes : {8U, 4U, 2U, 1U}) {  // so that every tensor is aligned
      for (const auto& [name, tensor] : state.listing.tensors) {
        if (tensor.element_bytes() != element_bytes) continue;
        place(name, std::string{tensor.dtype}, tensor.portion.shape, tensor.portion.total * element_bytes);
        tensors_.push_back(&tensor);
      }
    }
    for (auto& [name, all] : gather_own_bytes(state, Purpose::save)) {
      for (std::size_t rank = 0; std::string & bytes : all) {
        place(own_tensor_name(name, rank++), "U8", {bytes.size()}, bytes.size());
        if (peers_->is_chief()) own_bytes_.push_back(std::move(bytes));
      }
    }
  }

  [[nodiscard]] const std::map<std::string, StoredTensor>& stored() const noexcept { return stored_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

  /// Collective: gives the chief's `sink` all the data.
  void collect(const Windows::Sink& sink) const {
    Windows windows{*peers_};
    for (const ListedTensor* const tensor : tensors_) windows.collect(*tensor, sink);
    for (const std::string& bytes : own_bytes_) sink(std::as_bytes(std::span{bytes}));
  }

 private:
  void place(const std::string& name, std::string dtype, std::vector<std::size_t> shape, std::size_t bytes) {
    stored_[name] = {.dtype = std::move(dtype), .shape = std::move(shape), .begin = bytes_, .end = bytes_ + bytes};
    bytes_ += bytes;
  }

  const StatePeers* peers_;
  std::map<std::string, StoredTensor> stored_;
  std::size_t bytes_ = 0;
  std::vector<const ListedTensor*> tensors_;
  std::vector<std::string> own_bytes_;
};

}  // namespace lockstep::detail

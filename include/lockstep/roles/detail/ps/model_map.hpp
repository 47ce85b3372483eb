// Where the model's tensors lie, and which rows each ps holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/roles/server_options.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The flat model is cut into equal shares, each cut moved to the nearest start of a row.
class ModelMap {
 public:
  struct Tensor {
    std::string name;
    std::vector<std::size_t> shape;
    std::size_t offset;
    std::size_t rows;
    std::size_t width;

    [[nodiscard]] std::size_t size() const noexcept { return rows * width; }
  };

  /// So many floats may a call move beyond the model's own, where rows repeat.
  static constexpr std::size_t kMaxSpareValues = std::size_t{1} << 28U;

  /// @throws ConfigError if an option is not valid.
  ModelMap(const ServerOptions& options, std::size_t servers) : slots_{options.slots} {
    check_training(options);
    TensorList names;  // which has the rules for them
    for (const std::string& slot : slots_) names.replicated(slot, std::span<float>{});
    std::string all = text(options.gradients_per_step.value_or(0), " ", options.max_staleness.value_or(UINT64_MAX), " ",
                           slots_.size());
    for (const ServedTensor& tensor : options.tensors) {
      names.replicated(tensor.name, std::span<float>{});
      add(tensor);
      all += text(" ", tensor.name, shape_text(tensor.shape.values));
    }
    digest_ = digest_of(std::vector<unsigned char>(all.begin(), all.end()));
    for (std::size_t server = 0; server <= servers; ++server)
      cuts_.push_back(nearest_row(((size_ / servers) * server) + ((size_ % servers) * server / servers)));
  }

  [[nodiscard]] const std::vector<Tensor>& tensors() const noexcept { return tensors_; }
  [[nodiscard]] const std::vector<std::string>& slots() const noexcept { return slots_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t servers() const noexcept { return cuts_.size() - 1; }
  /// Of all that the tasks must agree on.
  [[nodiscard]] std::uint64_t digest() const noexcept { return digest_; }
  /// The weights, and then each slot.
  [[nodiscard]] std::size_t layers() const noexcept { return 1 + slots_.size(); }
  [[nodiscard]] std::size_t most_values() const noexcept { return (size_ * layers()) + kMaxSpareValues; }

  /// @throws ConfigError if there is no such tensor.
  [[nodiscard]] std::size_t number_of(const std::string& name) const {
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    throw ConfigError{text("the parameter servers have no tensor ", in_quotes(name), ". They have names like ",
                           in_quotes(tensors_.front().name))};
  }

  /// Of the flat model.
  [[nodiscard]] Shard share_of(std::size_t server) const {
    return {.offset = cuts_[server], .count = cuts_[server + 1] - cuts_[server]};
  }

  /// In elements of `tensor`.
  [[nodiscard]] Shard share_of(std::size_t server, const Tensor& tensor) const {
    const auto within = [&](std::size_t cut) { return std::clamp(cut, tensor.offset, tensor.offset + tensor.size()); };
    return {.offset = within(cuts_[server]) - tensor.offset,
            .count = within(cuts_[server + 1]) - within(cuts_[server])};
  }

  [[nodiscard]] std::size_t holder_of(const Tensor& tensor, std::size_t row) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(cuts_, tensor.offset + (row * tensor.width)) -
                                    cuts_.begin()) -
           1;
  }

 private:
  static constexpr std::size_t kMaxWeights = std::size_t{1} << 40U;
  static constexpr std::size_t kMaxSlots = 64;

  static void check_training(const ServerOptions& options) {
    if (options.tensors.empty()) throw ConfigError{"the option tensors is empty, so there is nothing to serve"};
    if (!options.update) throw ConfigError{"the option update is not set, so the ps tasks could not apply a gradient"};
    static_cast<void>(Count{options.slots.size()}.checked("the number of slots", 0, kMaxSlots));
    static_cast<void>(options.checkpoint_every.checked("the option checkpoint_every", 0, INT64_MAX));
    if (!options.gradients_per_step) return;
    static_cast<void>(Count{*options.gradients_per_step}.checked("the option gradients_per_step", 1, kMaxWorkers));
    if (options.max_staleness) {
      throw ConfigError{
          "the option max_staleness is for asynchronous training, and gradients_per_step makes it synchronous; leave "
          "out one of the two"};
    }
  }

  void add(const ServedTensor& tensor) {
    const std::vector<std::size_t>& shape = tensor.shape.values;
    const std::size_t size = elements_in(shape).value_or(SIZE_MAX);
    if (size == 0 || size > kMaxWeights - size_) {
      throw ConfigError{text("the tensor ", in_quotes(tensor.name), " has the shape ", shape_text(shape),
                             ", but none may be empty, and the model may have ", kMaxWeights, " weights at most")};
    }
    const std::size_t rows = shape.empty() ? 1 : shape.front();
    numbers_[tensor.name] = tensors_.size();
    tensors_.push_back({.name = tensor.name, .shape = shape, .offset = size_, .rows = rows, .width = size / rows});
    size_ += size;
  }

  [[nodiscard]] std::size_t nearest_row(std::size_t place) const {
    const Tensor& tensor = *(std::ranges::upper_bound(tensors_, place, {}, &Tensor::offset) - 1);
    return tensor.offset + ((place - tensor.offset + (tensor.width / 2)) / tensor.width * tensor.width);
  }

  std::vector<Tensor> tensors_;
  std::map<std::string, std::size_t> numbers_;
  std::vector<std::string> slots_;
  std::vector<std::size_t> cuts_;
  std::size_t size_ = 0;
  std::uint64_t digest_ = 0;
};

}  // namespace lockstep::detail

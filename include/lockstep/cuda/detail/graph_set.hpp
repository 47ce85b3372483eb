// The CUDA graphs of one replica.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <map>
#include <mutex>
#include <utility>

namespace lockstep::detail {

/// A thread-safe owner of executable graphs, by number. NCCL's abort and its orderly end both wait until every graph
/// that holds one of its calls is destroyed, so the user holds only a number. Their GPU must be current.
class GraphSet {
 public:
  void add(std::uint64_t number, ExecutableGraph graph) {
    const std::scoped_lock lock{mutex_};
    if (!is_closed_) graphs_.emplace(number, std::move(graph));
  }

  void launch(std::uint64_t number, cudaStream_t stream) const {
    const std::scoped_lock lock{mutex_};
    if (is_closed_) throw Error{"the graph has ended with its job"};
    check(cudaGraphLaunch(graphs_.at(number).get(), stream), "launching a graph");
  }

  /// CUDA lets a launch that is under way go on to its end.
  void remove(std::uint64_t number) {
    const std::scoped_lock lock{mutex_};
    graphs_.erase(number);
  }

  /// Removes all, and any that come later.
  void close() {
    const std::scoped_lock lock{mutex_};
    is_closed_ = true;
    graphs_.clear();
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::uint64_t, ExecutableGraph> graphs_;
  bool is_closed_ = false;
};

}  // namespace lockstep::detail

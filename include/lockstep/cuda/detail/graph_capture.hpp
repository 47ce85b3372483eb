// Recording a replica's step as a CUDA graph.
#pragma once

#include <cuda_runtime_api.h>

#include <exception>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/launch_order.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <string_view>

namespace lockstep::detail {

/// A replica's stream capture, and the rules for calls during one.
class GraphCapture {
 public:
  explicit GraphCapture(LaunchOrder& order) : order_{&order} {}

  /// @throws ConfigError unless a capture can begin on `users`.
  void require_possible(cudaStream_t users) const {
    if (users == cudaStreamLegacy || (users == nullptr && !is_per_thread(users))) {
      throw ConfigError{"CUDA cannot capture the default stream; give capture a stream of your own"};
    }
    require_none("capture");
  }

  /// @throws ConfigError, which names `call`, during a capture.
  void require_none(std::string_view call) const {
    if (order_->is_capturing())
      throw ConfigError{text(call, " cannot be part of a CUDA graph; move it out of capture()")};
  }

  /// NCCL needs all replicas of a call to capture it, or none. @throws ConfigError if some of `group` do not.
  void require_covers(const Topology& group) const {
    if (!order_->is_capturing() || &group == capturing_) return;
    int covered = 0;  // both are in rising order
    for (int rank = 0; rank < capturing_->size() && covered < group.size(); ++rank) {
      covered += capturing_->job_rank(rank) == group.job_rank(covered) ? 1 : 0;
    }
    if (covered == group.size()) return;
    throw ConfigError{text("capture()", capturing_->in_group(), " holds a call",
                           group.is_job() ? " of the whole job" : group.in_group(),
                           ", whose other replicas would not replay it; capture on a replica that has all of them")};
  }

  /// Returns what `step` puts on `users`, which all of `group` record at once. No launch may be in flight. It uses the
  /// thread-local mode, so that other replicas and the user's other threads can go on using CUDA.
  [[nodiscard]] OwnedGraph record(const Topology& group, cudaStream_t users, FunctionRef<void()> step) {
    check(cudaStreamBeginCapture(users, cudaStreamCaptureModeThreadLocal), "beginning a capture");
    capturing_ = &group;
    order_->begin_capture();
    std::exception_ptr error;
    try {
      step();
      order_->order_after_all(users);  // for a start that `step` has not waited for
    } catch (...) {
      error = std::current_exception();
    }
    cudaGraph_t made = nullptr;
    const cudaError_t status = cudaStreamEndCapture(users, &made);
    OwnedGraph graph{made};
    order_->end_capture();
    if (error && status != cudaSuccess) static_cast<void>(cudaGetLastError());
    if (error) std::rethrow_exception(error);
    check(status, "capturing a graph");
    return graph;
  }

  [[nodiscard]] static ExecutableGraph instantiate(const OwnedGraph& graph, cudaStream_t users) {
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, graph.get(), 0), "instantiating a graph");
    ExecutableGraph executable{made};
    // Otherwise the first launch does this, and may wait for a GPU that is in a collective.
    check(cudaGraphUpload(made, users), "uploading a graph");
    return executable;
  }

 private:
  LaunchOrder* order_;
  const Topology* capturing_ = nullptr;
};

}  // namespace lockstep::detail

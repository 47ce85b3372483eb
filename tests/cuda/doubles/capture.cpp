// cudart's capture and graph functions.
#include "doubles/capture.hpp"

#include <utility>

#include "doubles/streams.hpp"

struct CUgraph_st {
  int device;
  std::vector<lockstep::doubles::GraphNode> nodes;
};

struct CUgraphExec_st {
  CUgraph_st graph;
  lockstep::doubles::OperationPtr last_launch{};
};

namespace lockstep::doubles {
namespace {

/// Whether the first stream has waited for all the work of the others.
bool is_joined(const Capture& capture) {
  std::vector<bool> is_awaited(capture.nodes.size());
  for (const std::size_t last : capture.streams.front()->captured_end) is_awaited[last] = true;
  for (std::size_t index = capture.nodes.size(); index-- > 0;) {
    const GraphNode& node = capture.nodes[index];
    if (!is_awaited[index] && (node.work || node.prepare)) return false;
    if (!is_awaited[index]) continue;
    for (const std::size_t earlier : node.after) is_awaited[earlier] = true;
  }
  return true;
}

template <class Graph>
cudaError_t destroy(Graph* graph) {
  return context_call([&](Lock&) {
    if (graph == nullptr) return cudaErrorInvalidValue;
    delete graph;
    --machine().counters.live_graphs;
    return cudaSuccess;
  });
}

}  // namespace

void add_node(Stream& stream, GraphNode node) {
  node.after.insert(node.after.end(), stream.captured_end.begin(), stream.captured_end.end());
  stream.captured_end = {stream.capture->nodes.size()};
  stream.capture->nodes.push_back(std::move(node));
}

void dissolve(Capture& capture) {
  capture.nodes.clear();
  for (Stream* const stream : std::exchange(capture.streams, {})) {
    stream->captured_end.clear();
    stream->capture = nullptr;
  }
}

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return context_call([&](Lock&) {
    Stream& target = stream_of(stream);
    if (target.is_legacy) return cudaErrorStreamCaptureUnsupported;
    if (target.capture) return cudaErrorIllegalState;
    target.capture = std::make_shared<Capture>(Capture{.mode = mode, .thread = &this_thread, .streams = {&target}});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return context_call([&](Lock&) {
    *graph = nullptr;
    Stream& target = stream_of(stream);
    const std::shared_ptr<Capture> capture = target.capture;
    if (!capture || capture->streams.front() != &target) return cudaErrorIllegalState;
    cudaError_t result = is_joined(*capture) ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
    if (capture->is_invalidated) result = cudaErrorStreamCaptureInvalidated;
    if (result == cudaSuccess) {
      *graph = new CUgraph_st{target.device, std::move(capture->nodes)};
      ++machine().counters.live_graphs;
    }
    dissolve(*capture);
    return result;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph, unsigned long long /*flags*/) {
  return device_call([&](Lock& lock) {
    if (graph == nullptr) return cudaErrorInvalidValue;
    stall_in_driver(lock);  // it allocates
    *exec = new CUgraphExec_st{*graph};
    ++machine().counters.live_graphs;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t exec, cudaStream_t stream) {
  return device_call([&](Lock&) {
    return exec == nullptr ? cudaErrorInvalidValue : submit(stream_of(stream), std::make_shared<Operation>());
  });
}

// Only the edges order the nodes, so a dependency that the capture lacks shows.
cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  return device_call([&](Lock& lock) {
    Stream& target = stream_of(stream);
    if (exec == nullptr || exec->graph.device != target.device) return cudaErrorInvalidValue;
    if (target.capture) return cudaErrorStreamCaptureUnsupported;
    wait_for_room(lock, target);
    const auto begin = std::make_shared<Operation>();
    begin->after = {exec->last_launch};
    if (const cudaError_t error = submit(target, begin)) return error;
    Operations made;
    for (const GraphNode& node : exec->graph.nodes) {
      const auto operation = std::make_shared<Operation>();
      operation->work = node.work;
      operation->is_host_function = node.is_host_function;
      operation->prepare = node.prepare;
      operation->device = target.device;
      operation->after = {begin};
      for (const std::size_t earlier : node.after) operation->after.push_back(made[earlier]);
      schedule(operation);
      made.push_back(operation);
    }
    exec->last_launch = std::make_shared<Operation>();
    exec->last_launch->after = std::move(made);
    return submit(target, exec->last_launch);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) { return destroy(exec); }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime_call([&](Lock&) {
    std::swap(*mode, this_thread.capture_mode);
    return cudaSuccess;
  });
}

// Stream capture: work becomes the nodes of a graph, and is not queued. All of it needs the machine's mutex.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "doubles/scheduler.hpp"

namespace lockstep::doubles {

/// The pattern of an `Operation`, from which each launch of a graph makes a new one.
struct GraphNode {
  std::function<void()> work{};
  bool is_host_function = false;
  std::function<void(const OperationPtr&)> prepare{};
  std::vector<std::size_t> after{};  ///< Earlier nodes.
};

/// A capture that is under way, or that has ended and has no streams any more.
struct Capture {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  const ThreadState* thread = nullptr;
  bool is_invalidated = false;
  std::vector<CUstream_st*> streams{};  ///< The one that began it, and those that an event has drawn in.
  std::vector<GraphNode> nodes{};
};

/// Adds a node at the end of a capturing stream, which also depends on `node.after`.
void add_node(CUstream_st& stream, GraphNode node);

/// Takes all streams out of `capture`.
void dissolve(Capture& capture);

}  // namespace lockstep::doubles

// Noticing a backward pass that reaches no hook.
#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/autograd/engine.h>

#include <cstdint>
#include <functional>
#include <lockstep/base/config.hpp>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Runs a function at the end of every `backward()` of the thread that made this, whichever tensors that reaches. Once
/// the only layer that is trained has been replaced, nothing else runs any of a wrapper's code.
class BackwardWatch {
 public:
  /// What `action` throws, `backward()` throws.
  explicit BackwardWatch(std::function<void()> action)
      : action_{std::move(action)},
        handle_{at::addThreadLocalCallback(
            at::RecordFunctionCallback{&before_node}.scopes({at::RecordScope::BACKWARD_FUNCTION}))} {
    const std::scoped_lock lock{registry().mutex};
    registry().watches.push_back(this);
  }
  BackwardWatch(const BackwardWatch&) = delete;
  BackwardWatch& operator=(const BackwardWatch&) = delete;
  ~BackwardWatch() {
    if (thread_ == at::RecordFunction::currentThreadId()) at::removeCallback(handle_);  // no other thread can
    const std::scoped_lock lock{registry().mutex};
    std::erase(registry().watches, this);
  }

 private:
  /// LibTorch's callbacks have no state, and run on its GPU threads too.
  struct Registry {
    std::mutex mutex;
    std::vector<const BackwardWatch*> watches;
  };

  [[nodiscard]] static Registry& registry() {
    static Registry all;
    return all;
  }

  static std::unique_ptr<at::ObserverContext> before_node(const at::RecordFunction& node) {
    thread_local int newest_pass = -1;
    const int pass = torch::autograd::get_current_graph_task_id();
    if (pass <= newest_pass) return nullptr;
    newest_pass = pass;
    const std::scoped_lock lock{registry().mutex};
    for (const BackwardWatch* const watch : registry().watches) {
      if (watch->thread_ != node.forwardThreadId()) continue;
      torch::autograd::Engine::get_default_engine().queue_callback(watch->action_);
    }
    return nullptr;
  }

  std::function<void()> action_;
  std::uint64_t thread_ = at::RecordFunction::currentThreadId();
  at::CallbackHandle handle_;
};

}  // namespace lockstep::detail

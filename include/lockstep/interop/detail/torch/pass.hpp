// Finding the end of a backward pass that may have others inside it.
#pragma once

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>

#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/torch/hooks.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace lockstep::detail {

/// An outermost `backward()`, from its first gradient on.
///
/// Autograd calls back only at the end of the innermost one that is running. The node that started that one is then
/// still the current node, so a hook on it asks again, one level further out.
class BackwardPass {
 public:
  /// `on_end` runs when the outermost `backward()` has nothing left to do, and calls `close`.
  BackwardPass(GradientHooks* hooks, std::function<void()> on_end) : hooks_{hooks}, on_end_{std::move(on_end)} {}
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;
  ~BackwardPass() = default;

  /// From `join` until `close`, and so for good if the pass throws.
  [[nodiscard]] bool is_open() const noexcept { return queued_ || deferred_ != 0; }

  /// Call it for each gradient. @throws ConfigError if an earlier pass was never closed.
  void join() {
    if (queued_) {
      if (queued_->expired()) throw unfinished();
      return;
    }
    const auto token = std::make_shared<bool>();
    torch::autograd::Engine::get_default_engine().queue_callback(hooks_->guarded([this, token] { end_level(); }));
    queued_ = token;
  }

  void close() noexcept { queued_.reset(); }

 private:
  /// Runs once, though the graph may be kept for another pass.
  class AfterNode final : public torch::autograd::FunctionPostHook {
   public:
    explicit AfterNode(std::function<void()> action) : action_{std::move(action)} {}

    torch::autograd::variable_list operator()(const torch::autograd::variable_list& outputs,
                                              const torch::autograd::variable_list& /*inputs*/) override {
      if (action_) std::exchange(action_, nullptr)();
      return outputs;
    }

   private:
    std::function<void()> action_;
  };

  [[nodiscard]] static ConfigError unfinished() {
    return ConfigError{"an earlier backward() threw half-way, with some gradients sent; wrap the module anew"};
  }

  void end_level() {
    if (const auto outer = torch::autograd::get_current_node()) {
      outer->add_post_hook(std::make_unique<AfterNode>(hooks_->guarded([this] {
        --deferred_;
        join();
      })));
      ++deferred_;
      queued_.reset();
    } else if (deferred_ != 0) {
      throw unfinished();
    } else {
      on_end_();
    }
  }

  GradientHooks* hooks_;
  std::function<void()> on_end_;
  std::optional<std::weak_ptr<bool>> queued_;  // autograd keeps the token for as long as that level runs
  int deferred_ = 0;                           // hooks on nodes that have yet to run
};

}  // namespace lockstep::detail

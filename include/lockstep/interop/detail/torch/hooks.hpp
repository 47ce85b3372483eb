// Running a function once a parameter has its gradient.
#pragma once

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/types.h>

#include <functional>
#include <lockstep/base/config.hpp>
#include <memory>
#include <mutex>
#include <utility>

namespace lockstep::detail {

/// A wrapper's hooks. They are those of the tensors and not of their graph nodes, which converting a module would
/// replace in silence.
///
/// A `backward()` that throws on the caller's thread returns while autograd's GPU thread may still be in a hook, or on
/// its way to one. So the destructor waits for that one and switches them all off, and the tensors keep them.
class GradientHooks {
 public:
  GradientHooks() = default;
  GradientHooks(const GradientHooks&) = delete;
  GradientHooks& operator=(const GradientHooks&) = delete;
  ~GradientHooks() {
    const std::scoped_lock lock{switch_->mutex};
    switch_->is_on = false;
  }

  /// `action`, as a function that is switched off with the hooks, and never runs beside one.
  [[nodiscard]] std::function<void()> guarded(std::function<void()> action) const {
    return [shared = switch_, action = std::move(action)] { shared->run(action); };
  }

  void add(const torch::Tensor& parameter, std::function<void()> action) {
    torch::autograd::impl::set_post_acc_grad_hooks(parameter, std::make_unique<Hook>(switch_, std::move(action)));
  }

  /// A tensor has room for one hook.
  [[nodiscard]] static bool is_taken(const torch::Tensor& parameter) {
    if (torch::autograd::impl::get_autograd_meta(parameter) == nullptr) return false;  // it has always been frozen
    const auto& hook = torch::autograd::impl::post_acc_grad_hooks(parameter);
    const auto* const own = dynamic_cast<const Hook*>(hook.get());
    return own == nullptr ? hook != nullptr : own->is_on();
  }

 private:
  struct Switch {
    void run(const std::function<void()>& action) {
      const std::scoped_lock lock{mutex};
      if (is_on) action();
    }

    std::mutex mutex;
    bool is_on = true;
  };

  class Hook final : public torch::autograd::PostAccumulateGradHook {
   public:
    Hook(std::shared_ptr<Switch> shared, std::function<void()> action)
        : switch_{std::move(shared)}, action_{std::move(action)} {}

    void operator()(const torch::Tensor& /*parameter*/) override { switch_->run(action_); }

    [[nodiscard]] bool is_on() const {
      const std::scoped_lock lock{switch_->mutex};
      return switch_->is_on;
    }

   private:
    std::shared_ptr<Switch> switch_;
    std::function<void()> action_;
  };

  std::shared_ptr<Switch> switch_ = std::make_shared<Switch>();
};

}  // namespace lockstep::detail

// The kernel that decides on clipping or loss scaling, so that the host need not read the norm.
#pragma once

#include <cmath>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/cuda/detail/kernels/vector.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <lockstep/train/loss_scale_status.hpp>

namespace lockstep::detail {

/// One thread, with the rules of `clip_by_global_norm` and `LossScaler`.
struct DecideKernel {
  Decision work;

  template <class Thread>
  __device__ void operator()(Thread thread) const {
    if (place_in_grid(thread) != 0) return;
    const Squares total = Vector<Squares, 1>::load(thread, work.total).at[0];
    const bool is_finite = total.not_finite == 0 && FloatBits<double>::is_finite(total.sum);
    Decided decided{1, sqrt(total.sum)};
    if (work.status != nullptr) {
      const LossScaleStatus status = judged(thread.load(work.status), is_finite);
      thread.store(work.status, status);
      if (is_finite) decided.factor = 1 / status.judged_scale;
    } else {
      thread.store(work.norm, decided.norm);
      if (is_finite && decided.norm > work.max_norm) decided.factor = work.max_norm / decided.norm;
    }
    Vector<Decided, 1>{{decided}}.store(thread, work.decided);
  }

 private:
  [[nodiscard]] __device__ LossScaleStatus judged(LossScaleStatus status, bool is_finite) const {
    status.judged_scale = status.scale;
    status.apply = is_finite ? 1 : 0;
    status.own_faults += status.is_culprit;
    status.is_culprit = 0;
    status.finite_steps += 1;
    if (!is_finite) {
      ++status.skipped_steps;
      status.scale = status.scale > 2 ? status.scale / 2 : 1;
      status.finite_steps = 0;
    } else if (work.growth_interval > 0 && status.finite_steps >= work.growth_interval) {
      status.scale = status.scale < kMaxLossScale / 2 ? status.scale * 2 : kMaxLossScale;
      status.finite_steps = 0;
    }
    return status;
  }
};

}  // namespace lockstep::detail

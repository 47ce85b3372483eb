// One part of the compiled library: state, checkpoints and the helpers of a loop.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/train/impl/batch_statistics.ipp>
#include <lockstep/train/impl/checkpoints.ipp>
#include <lockstep/train/impl/commits.ipp>
#include <lockstep/train/impl/erased_buckets.ipp>
#include <lockstep/train/impl/erased_device.ipp>
#include <lockstep/train/impl/erased_local_steps.ipp>
#include <lockstep/train/impl/erased_model.ipp>
#include <lockstep/train/impl/erased_rows.ipp>
#include <lockstep/train/impl/erased_sum.ipp>
#include <lockstep/train/impl/erased_update.ipp>
#include <lockstep/train/impl/group.ipp>
#include <lockstep/train/impl/load_tensors.ipp>
#include <lockstep/train/impl/loss_scaler.ipp>
#include <lockstep/train/impl/preemption.ipp>
#include <lockstep/train/impl/recovery.ipp>
#include <lockstep/train/impl/save_tensors.ipp>
#include <lockstep/train/impl/slice.ipp>
#include <lockstep/train/impl/slice_layout.ipp>
#include <lockstep/train/impl/state.ipp>
#include <lockstep/train/impl/tensor_list.ipp>
#include <lockstep/train/impl/watched_span.ipp>

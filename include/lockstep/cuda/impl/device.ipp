// The bodies of cuda/device.hpp.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/converter.hpp>
#include <lockstep/cuda/detail/engine.hpp>
#include <lockstep/cuda/detail/inventory.hpp>
#include <lockstep/cuda/detail/norm_scratch.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/cuda/detail/upload_ring.hpp>
#include <lockstep/cuda/device.hpp>
#include <memory>
#include <new>
#include <span>

namespace lockstep {

int detail::count_cuda_devices() { return take_inventory().gpus; }

void PendingDeviceGroup::wait(cudaStream_t stream) const {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current{engine_->ordinal()};
  engine_->order(stream, ticket_);
}

void DeviceGraph::replay(cudaStream_t stream) const {
  if (!number_) throw ConfigError{"this DeviceGraph was moved from"};
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  engine_->replay(*number_, stream);
}

int Cuda::ordinal() const noexcept { return engine_->ordinal(); }

bool Cuda::uses_nccl() const noexcept { return !engine_->uses_peer_kernel(); }

void Cuda::with_nccl(const detail::NativeCalls& calls, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  engine_->run(calls, stream);
}

DeviceGraph Cuda::capture(cudaStream_t stream, const std::function<void()>& step) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  const auto destroy = [watched = std::weak_ptr{engine_->gpu().watched}, ordinal = ordinal(),
                        fork = std::make_shared<detail::ForkSensor>()](const std::uint64_t* held) {
    const std::unique_ptr<const std::uint64_t> number{held};
    if (fork->in_child()) return;
    const detail::OnGpu on_gpu{ordinal, std::nothrow};
    if (const auto gpu = watched.lock()) gpu->graphs.remove(*number);
  };
  return {*engine_, {new std::uint64_t{engine_->capture(stream, step)}, destroy}};
}

void Cuda::enqueue(const Request& request, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  engine_->run(request, stream);
}

void Cuda::enqueue(const detail::NormRequest& request, cudaStream_t stream) {
  using Kind = detail::NormRequest::Kind;
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  require_placed(request.measured, request.type);
  require_placed(request.scaled, request.type);
  if (request.kind == Kind::clip) require_placed({request.norm, 1, sizeof(double), true});
  if (request.kind != Kind::inspect) return engine_->run(request, stream);
  engine_->waits().mark(stream);
  detail::SquaresPass{request.type, request.measured}.enqueue(engine_->kernels(), nullptr,
                                                              detail::culprit_flag(request.status), stream);
}

void Cuda::enqueue(const CallGroup& group, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  engine_->run(group, stream);
}

PendingDeviceGroup Cuda::start(const CallGroup& group, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  return {*engine_, engine_->start(group, stream)};
}

void Cuda::synchronize(cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  engine_->waits().synchronize(stream);
}

void Cuda::require_host_memory(const void* data) const {
  if (data == nullptr) return;
  const detail::OnGpu current{ordinal()};  // asking makes a context
  detail::require_host_memory(data);
}

std::unique_ptr<Uploader> Cuda::make_uploader(std::size_t slots, std::size_t bytes, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  return std::make_unique<detail::UploadRing>(*engine_, slots, bytes, stream);
}

void Cuda::copy_raw(const detail::RawMemory& from, const detail::RawMemory& to, cudaStream_t stream) {
  const detail::OnGpu current{ordinal()};
  require_placed(from);
  require_placed(to);
  if (from.count == 0) return;
  const bool touches_host = !from.is_on_device || !to.is_on_device;
  const auto guard = touches_host ? detail::CallGuard{engine_->replica().context()} : detail::CallGuard{};
  if (touches_host) engine_->waits().wait_for_results(stream);  // the driver would wait for it anyway, with no deadline
  detail::copy_on(stream, from.data, to.data, from.bytes());
  if (touches_host) engine_->waits().wait_for_stream(stream);
}

void Cuda::convert_raw(const detail::Packing& packing, detail::FunctionRef<void(detail::TensorVisitor)> for_each_tensor,
                       cudaStream_t stream) {
  const detail::OnGpu current{ordinal()};
  std::size_t total = 0;
  for_each_tensor([&](const detail::RawMemory& tensor) {
    require_placed(tensor);
    total += tensor.count;
  });
  require_placed(packing.flat);
  if (total != packing.flat.count) {
    throw ConfigError{detail::text(packing.unpacks ? "unpack" : "pack", " was given tensors of ", total,
                                   " elements in all, and a flat buffer of ", packing.flat.count)};
  }

  const ElementType from = packing.unpacks ? packing.flat_type : packing.tensor_type;
  const ElementType to = packing.unpacks ? packing.tensor_type : packing.flat_type;
  detail::Converter converter{engine_->kernels(), from, to, packing.factor, stream};
  auto* place = static_cast<std::byte*>(packing.flat.data);
  for_each_tensor([&](const detail::RawMemory& tensor) {
    if (packing.unpacks) {
      converter.add(place, tensor.data, tensor.count);
    } else {
      converter.add(tensor.data, place, tensor.count);
    }
    place += tensor.count * packing.flat.element_bytes;
  });
  converter.flush();
}

void Cuda::scale_raw(detail::ByteTensors tensors, ElementType type, double factor, cudaStream_t stream) {
  const detail::OnGpu current{ordinal()};
  require_placed(tensors, type);
  detail::Converter converter{engine_->kernels(), type, type, factor, stream};
  for (const auto tensor : tensors) converter.add(tensor.data(), tensor.data(), tensor.size() / size_of(type));
  converter.flush();
}

Norm Cuda::norm_raw(detail::ByteTensors tensors, ElementType type, cudaStream_t stream) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current{ordinal()};
  require_placed(tensors, type);
  engine_->waits().mark(stream);
  engine_->gpu().norm.enqueue(engine_->kernels(), type, tensors, stream);
  engine_->waits().wait_for_results(stream);
  return engine_->gpu().norm.result();
}

void Cuda::zero_raw(const detail::RawMemory& values, cudaStream_t stream) {
  const detail::OnGpu current = detail::enter_job(*engine_);
  require_placed(values);
  if (values.count != 0) detail::check(cudaMemsetAsync(values.data, 0, values.bytes(), stream), "clearing memory");
}

void Cuda::add_raw(std::size_t terms, detail::FunctionRef<void*(std::size_t)> term, const detail::RawMemory& total,
                   ElementType type, cudaStream_t stream) {
  static_assert(detail::kMaxTerms <= detail::Reduction::kMaxBuffers);
  detail::require_term_count(terms);
  const detail::OnGpu current = detail::enter_job(*engine_);
  if (total.count == 0) return;
  require_placed(total);
  detail::Reduction work{.outputs = {total.data}, .output_count = 1, .count = total.count};
  for (std::size_t index = 0; index < terms; ++index) {
    detail::require_gpu_memory(term(index), total.count, total.element_bytes, ordinal());
    work.inputs[work.input_count++] = term(index);
  }
  engine_->kernels().reduce(type, work, stream);
}

std::shared_ptr<std::byte> Cuda::allocate_raw(std::size_t bytes) {
  const detail::CallGuard guard{engine_->replica().context()};
  const detail::OnGpu current = detail::enter_job(*engine_);
  return engine_->allocate(bytes);
}

void Cuda::require_placed(const detail::RawMemory& memory) const {
  if (memory.is_on_device) {
    detail::require_gpu_memory(memory.data, memory.count, memory.element_bytes, ordinal());
  } else if (memory.count != 0) {
    require_host_memory(memory.data);
  }
}

void Cuda::require_placed(detail::ByteTensors tensors, ElementType type) const {
  for (const auto tensor : tensors) require_placed({tensor.data(), tensor.size() / size_of(type), size_of(type), true});
}

}  // namespace lockstep

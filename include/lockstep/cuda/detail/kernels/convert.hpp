// The kernel that packs and unpacks tensors, scaling and casting on the way.
#pragma once

#include <cstddef>
#include <lockstep/cuda/detail/kernels/vector.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <type_traits>

namespace lockstep::detail {

template <class From, class To>
struct ConvertKernel {
  /// Enough for the narrower side to fill a word.
  static constexpr unsigned kLanes = kVectorBytes / (sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));

  Conversion work;

  template <class Thread>
  __device__ void operator()(Thread thread) const {
    const double factor = work.factor_on_gpu == nullptr ? work.factor : thread.load(work.factor_on_gpu);
    if (work.factor_on_gpu != nullptr && factor == 1) return;
    for_each_tile(thread, work.batch, [&](const TensorBatch::Tensor& tensor, std::size_t first, unsigned count) {
      convert_tile(thread, static_cast<const From*>(tensor.from) + first, static_cast<To*>(tensor.to) + first, count,
                   static_cast<Product>(factor));
    });
  }

 private:
  using Product = std::conditional_t<std::is_same_v<From, double>, double, Arithmetic<To>>;

  template <class Thread>
  __device__ static void convert_tile(Thread thread, const From* from, To* to, unsigned count, Product factor) {
    const unsigned whole = count - (count % kLanes);
    for (unsigned at = thread.index() * kLanes; at < whole; at += thread.block_size() * kLanes) {
      convert<kLanes>(thread, from + at, to + at, factor);
    }
    if (const unsigned at = whole + thread.index(); at < count) convert<1>(thread, from + at, to + at, factor);
  }

  template <unsigned Lanes, class Thread>
  __device__ static void convert(Thread thread, const From* from, To* to, Product factor) {
    const auto input = Vector<From, Lanes>::load(thread, from);
    Vector<To, Lanes> output;
    for (unsigned lane = 0; lane < Lanes; ++lane) {
      const Product product = static_cast<Product>(widened(input.at[lane])) * factor;
      output.at[lane] = narrowed<To>(static_cast<Arithmetic<To>>(product));
    }
    output.store(thread, to);
  }
};

}  // namespace lockstep::detail

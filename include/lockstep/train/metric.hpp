// A number that replicas add to on their own, and read together.
#pragma once

#include <array>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/reductions.hpp>
#include <lockstep/train/detail/finite.hpp>
#include <type_traits>

namespace lockstep {

/// A sum, weighted mean, least or greatest value, in double. Adding sends nothing. It is trivially copyable, so
/// `TensorList::own` can keep it.
class Metric {
 public:
  /// `op` is `sum`, `mean`, `min` or `max`. @throws ConfigError for any other.
  explicit Metric(Op op = mean) : op_{op} {
    if (op == product) throw ConfigError{"a Metric is a sum, a mean, a min or a max"};
    reset();
  }

  /// Counts `value` `weight` times: for a batch's mean loss, give its size. With a weight of 0 it is ignored, even if
  /// it is NaN; any other NaN makes the result NaN. @throws ConfigError if `weight` is negative or not finite.
  template <class Value, detail::Number Weight = int>
    requires std::is_arithmetic_v<Value>
  void add(Value value, Weight weight = 1) {
    const auto added = static_cast<double>(value);
    const auto times = static_cast<double>(weight);
    if (!detail::is_weight(times)) throw ConfigError{"a Metric was given a weight that is negative or not finite"};
    if (times <= 0) return;
    weight_ += times;
    if (op_ == sum || op_ == mean) {
      value_ += added * times;
    } else if (detail::is_nan(added) || (!detail::is_nan(value_) && (op_ == min ? added < value_ : added > value_))) {
      value_ = added;
    }
  }

  /// Collective: the result over all that any replica has added since its `reset`. Of nothing, a sum is 0 and the
  /// others are NaN.
  template <Replica R>
  [[nodiscard]] double read(R& replica) const {
    const bool is_extreme = op_ == min || op_ == max;
    std::array<double, 2> totals{value_, op_ == min ? -weight_ : weight_};  // not 0 afterwards, if any replica's is not
    replica.all_reduce(totals, is_extreme ? op_ : sum);
    if (op_ != sum && detail::magnitude_bits(totals[1]) == 0) return detail::from_bits(detail::kNanBits);
    return op_ == mean ? totals[0] / totals[1] : totals[0];
  }

  /// Forgets what this replica has added.
  void reset() noexcept {
    value_ = op_ == min   ? detail::from_bits(detail::kInfinityBits)
             : op_ == max ? -detail::from_bits(detail::kInfinityBits)
                          : 0;
    weight_ = 0;
  }

 private:
  double value_ = 0;
  double weight_ = 0;
  Op op_;
};

}  // namespace lockstep

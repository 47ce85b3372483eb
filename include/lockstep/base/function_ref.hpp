// A reference to a callable.
#pragma once

#include <concepts>
#include <lockstep/base/config.hpp>
#include <utility>

namespace lockstep::detail {

template <class Signature>
class FunctionRef;

/// A view of a callable, as C++26's `std::function_ref`. It compiles to far less than a `std::function`.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <std::invocable<Arguments...> F>
  FunctionRef(const F& function) noexcept  // NOLINT(google-explicit-constructor): a view converts implicitly
      : target_{&function}, call_{[](const void* target, Arguments... arguments) -> Result {
          return (*static_cast<const F*>(target))(std::forward<Arguments>(arguments)...);
        }} {}

  Result operator()(Arguments... arguments) const { return call_(target_, std::forward<Arguments>(arguments)...); }

 private:
  const void* target_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace lockstep::detail

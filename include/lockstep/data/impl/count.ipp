// The body of data/count.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/count.hpp>
#include <string>
#include <string_view>

namespace lockstep {

void Count::refuse(std::string_view name, std::size_t least, std::size_t most) const {
  const std::int64_t as_signed =
      value_ <= UINT32_MAX ? static_cast<std::int32_t>(value_) : static_cast<std::int64_t>(value_);
  std::string value = negative_ ? detail::text(as_signed) : detail::text(value_);
  if (!negative_ && as_signed < 0) value += detail::text(" (", as_signed, " cast to an unsigned type?)");
  throw ConfigError{detail::text(name, " is ", value, ", but must be from ", least, " to ", most)};
}

}  // namespace lockstep

// Collectives on any value that the codec takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/request.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// Collective: the `value` of `root`.
template <class T>
[[nodiscard]] T share_encoded(const ErasedReplica& replica, const T& value, std::size_t root, Purpose purpose) {
  std::string bytes = encode(value);
  replica.share(bytes, root, purpose);
  return decode<T>(bytes).value();
}

/// Collective: every replica's `own`.
template <class T>
[[nodiscard]] std::vector<T> gather_encoded(const ErasedReplica& replica, const T& own, Purpose purpose) {
  std::vector<T> all;
  all.reserve(replica.size());
  for (const std::string& bytes : replica.gather_uneven(encode(own), SIZE_MAX, "bytes", purpose))
    all.push_back(decode<T>(bytes).value());
  return all;
}

}  // namespace lockstep::detail

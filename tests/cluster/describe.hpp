// A cluster, or its refusal, as one string that a test can compare and print.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <string>
#include <string_view>

namespace lockstep::test {

/// "1 of 2: a:1 b:2", the rank, size and addresses of `make()`, or else the message of its `ConfigError`.
template <class Make>
[[nodiscard]] std::string describe_cluster(Make make) {
  try {
    const Cluster cluster = make();
    std::string out = detail::text(cluster.rank(), " of ", cluster.size(), ":");
    for (const Address& address : cluster.addresses()) out += " " + address.to_string();
    return out;
  } catch (const ConfigError& error) {
    return error.what();
  }
}

[[nodiscard]] inline std::string describe_tf_config(std::string_view json) {
  return describe_cluster([&] { return Cluster::from_tf_config(json); });
}

}  // namespace lockstep::test

#include <doctest/doctest.h>

#include <cstdlib>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "describe.hpp"

namespace {

using lockstep::Address;
using lockstep::Cluster;

std::string built(const std::vector<std::string>& workers, int rank = 0) {
  return lockstep::test::describe_cluster([&] { return Cluster{workers, rank}; });
}

Cluster with_tf_config(const std::optional<std::string>& value) {
  const auto environment = [&](std::string_view name) { return name == "TF_CONFIG" ? value : std::nullopt; };
  return lockstep::detail::cluster_of(
      lockstep::detail::roster_from_sources(environment, lockstep::detail::machine_files));
}

void check_alone(const Cluster& cluster, std::string_view source) {
  CHECK(cluster.rank() == 0);
  CHECK(cluster.size() == 1);
  CHECK(cluster.is_chief());
  CHECK(cluster.addresses().empty());
  CHECK(cluster.source() == source);
}

}  // namespace

TEST_CASE("the default cluster is one worker without an address") { check_alone(Cluster{}, "code"); }

TEST_CASE("with no variable, or an empty one, the cluster is one worker and says why") {
  check_alone(with_tf_config(std::nullopt), "no cluster variable is set");
  for (const std::string blank : {"", " \r\n", "{}", " { } ", "''", "\"\"", "'{}'", "\xEF\xBB\xBF"}) {
    CAPTURE(blank);
    check_alone(with_tf_config(blank), "no cluster variable is set");
  }
}

TEST_CASE("from_env reads TF_CONFIG from the process") {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
  setenv("TF_CONFIG", R"({"cluster": {"worker": ["a:1", "b:2"]}, "task": {"type": "worker", "index": 1}})", 1);
  const Cluster cluster = Cluster::from_env();
  unsetenv("TF_CONFIG");
  // NOLINTEND(concurrency-mt-unsafe)
  CHECK(cluster.rank() == 1);
  CHECK(cluster.size() == 2);
  CHECK(cluster.source() == "TF_CONFIG");
}

TEST_CASE("two literals are two workers, not a pair of iterators") {
  const Cluster cluster{{"a:1", "b:2"}, 1};
  CHECK(cluster.addresses() == std::vector<Address>{{"a", 1}, {"b", 2}});
  CHECK(cluster.rank() == 1);
  CHECK(cluster.size() == 2);
  CHECK_FALSE(cluster.is_chief());
  CHECK(cluster.source() == "code");
}

TEST_CASE("addresses are normalised") {
  const Cluster cluster{{" Node_A.Example : 65535 ", "GRPC://10.0.0.1:1/", "[2001:DB8::1]:2", "[FE80::1%enP2]:3"}, 0};
  CHECK(cluster.addresses() ==
        std::vector<Address>{{"node_a.example", 65535}, {"10.0.0.1", 1}, {"2001:db8::1", 2}, {"fe80::1%enP2", 3}});
  CHECK(cluster.addresses()[1].to_string() == "10.0.0.1:1");
  CHECK(cluster.addresses()[2].to_string() == "[2001:db8::1]:2");
}

TEST_CASE("a malformed address is refused with its place and the cause") {
  const auto check = [](const std::string& address, const char* cause) {
    const std::string message = built({"ok:1", address});
    CAPTURE(address);
    CAPTURE(message);
    CHECK(message.starts_with("lockstep: Cluster: workers[1] is \"" + address.substr(0, 80)));
    CHECK(message.find(cause) != std::string::npos);
  };
  for (const char* address : {"", "a", "a:", "[::1]", "grpc://a"}) check(address, "has no port");
  for (const char* address : {"a:0", "a:65536", "a:-1", "a:http", "a:1x", "a:2.000", "a:18446744073709551617"}) {
    check(address, "a port is a number from 1 to 65535");
  }
  for (const char* address : {"::1", "::1:2222", "2001:db8::1:2222"}) check(address, "needs brackets");
  for (const char* address : {"[a]:1", "[]:1", "[::g]:1", "[::1%]:1"}) check(address, "only an IPv6 address");
  for (const char* address : {"a b:1", "user@a:1", "node:1:2", "[::1:1"}) check(address, "a host has only");
  check(":1", "has no host");
  check("http://a:1", "is a URL");
  check("a:1,b:2", "looks like a list");
  check("$HOST:1", "a variable was not expanded");
  check(std::string(254, 'a') + ":1", "at most 253 characters");
}

TEST_CASE("a partial address leaves its host or its port open") {
  const auto read = [](std::string_view raw) { return lockstep::detail::parse_partial_address(raw, "BIND"); };
  CHECK(read(" Node-A ") == Address{"node-a", 0});
  CHECK(read(":2222") == Address{"", 2222});
  CHECK(read("grpc://0.0.0.0:1") == Address{"0.0.0.0", 1});
  CHECK(read("[::]:1") == Address{"::", 1});
  for (const char* raw : {"::", "[::]"}) CHECK(read(raw) == Address{"::", 0});
  CHECK(read("FE80::1%enP2").to_string() == "fe80::1%enP2");
  CHECK_THROWS_WITH(read("2222"), R"(lockstep: BIND is "2222", which is no host; a port alone is written :2222)");
  for (const char* raw : {"", ":", "a:", ":0", "a:65536", "a b", "[a]", "http://a", "a,b", "$HOST"}) {
    CAPTURE(raw);
    CHECK_THROWS_WITH_AS(read(raw), doctest::Contains("BIND is"), lockstep::ConfigError);
  }
}

TEST_CASE("from_chief needs one address") {
  const Cluster cluster = Cluster::from_chief("A:7", 2, 3);
  CHECK(cluster.addresses() == std::vector<Address>{{"a", 7}, {}, {}});
  CHECK(cluster.rank() == 2);
  CHECK(lockstep::detail::roster_of(cluster).chief_ports == 1);
  CHECK_THROWS_WITH((void)Cluster::from_chief("a", 0, 2), doctest::Contains(R"(the chief is "a", which has no port)"));
  CHECK_THROWS_WITH((void)Cluster::from_chief("a:7", 2, 2), doctest::Contains("the rank is 2"));
  for (const int size : {-1, 0, 4097}) {
    CHECK_THROWS_WITH((void)Cluster::from_chief("a:7", 0, size), doctest::Contains("a cluster has 1 to 4096 workers"));
  }
}

TEST_CASE("code can name the job") {
  CHECK(Cluster{{"a:1", "b:2"}, 1, "mine"}.job() == "mine");
  CHECK(Cluster::from_chief("a:1", 0, 2, "mine").job() == "mine");
  CHECK(Cluster::from_tf_config("{}", std::string(255, 'j')).job().size() == 255);
  CHECK_THROWS_WITH((void)Cluster::from_tf_config("{}", std::string(256, 'j')), doctest::Contains("the limit is 255"));
}

TEST_CASE("a repeated address is refused, however it is spelled") {
  CHECK(built({"a:1", "a:2", "grpc://A:01"}) ==
        "lockstep: Cluster: workers[0] and workers[2] are both a:1; processes on one host need different ports");
}

TEST_CASE("the rank must be in the list") {
  CHECK(built({"a:1", "b:2"}, 2) == "lockstep: Cluster: the rank is 2, but with 2 workers it must be from 0 to 1");
  CHECK(built({"a:1", "b:2"}, -1) == "lockstep: Cluster: the rank is -1, but with 2 workers it must be from 0 to 1");
}

TEST_CASE("a cluster has 1 to 4096 workers") {
  std::vector<std::string> workers;
  CHECK(built(workers) == "lockstep: Cluster lists 0 workers, but a cluster has 1 to 4096");
  for (int port = 1; port <= 4096; ++port) workers.push_back("a:" + std::to_string(port));
  CHECK(Cluster{workers, 4095}.size() == 4096);
  workers.emplace_back("b:1");
  CHECK(built(workers) == "lockstep: Cluster lists 4097 workers, but a cluster has 1 to 4096");
}

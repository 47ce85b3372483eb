// Real workers on awkward networks: names, routes, address families, proxies and ports.
#include <doctest/doctest.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using detail::File;
using detail::text;

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error{text("the test cannot ", what)};
}

void write_file(const std::string& path, const std::string& content) { std::ofstream{path} << content; }

/// Gives this process an /etc of its own, with these names, and a name server on its host's loopback.
void use_names(const std::string& hosts) {
  require(::unshare(CLONE_NEWNS) == 0 && ::mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
              ::mount("none", "/etc", "tmpfs", 0, nullptr) == 0,
          "mount");
  write_file("/etc/hosts", hosts);
  write_file("/etc/nsswitch.conf", "hosts: files dns\n");
  write_file("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
}

File bound(int type, std::uint16_t port) {
  const int descriptor = ::socket(AF_INET, type, 0);
  if (descriptor < 0) throw std::runtime_error{"the test cannot open a socket"};
  File socket{descriptor};
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  require(::bind(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "bind");
  require(type == SOCK_DGRAM || ::listen(descriptor, SOMAXCONN) == 0, "listen");
  return socket;
}

/// A web server on a port of `host`. It says "listening".
Process serve_http(const Hosts& hosts, std::size_t host, std::uint16_t port) {
  return Process{[&]() -> std::string {
    hosts.enter(host);
    const File listener = bound(SOCK_STREAM, port);
    Process::say("listening");
    for (std::vector<File> callers;;) {
      constexpr std::string_view answer = "HTTP/1.1 400 Bad Request\r\n\r\n";
      ::send(callers.emplace_back(::accept(listener.get(), nullptr, nullptr)).get(), answer.data(), answer.size(),
             MSG_NOSIGNAL);
    }
  }};
}

/// Passes one connection on to loopback, as a container's port proxy does. It says "listening", and returns all that
/// went through.
Process relay(const Hosts& hosts, std::size_t host, std::uint16_t outer, std::uint16_t inner) {
  return Process{[&] {
    hosts.enter(host);
    const File listener = bound(SOCK_STREAM, outer);
    Process::say("listening");
    const std::array<File, 2> ends{File{::accept(listener.get(), nullptr, nullptr)}, connect_to(inner)};
    std::array<pollfd, 2> watched{{{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}}};
    std::string seen;
    for (std::array<char, 4096> bytes{};
         (watched[0].fd >= 0 || watched[1].fd >= 0) && ::poll(watched.data(), 2, -1) > 0;) {
      const std::size_t from = watched[0].revents != 0 ? 0 : 1;
      const ssize_t count = ::read(ends[from].get(), bytes.data(), bytes.size());
      if (count > 0) {
        seen.append(bytes.data(), static_cast<std::size_t>(count));
        ::send(ends[1 - from].get(), bytes.data(), static_cast<std::size_t>(count), MSG_NOSIGNAL);
      } else {
        ::shutdown(ends[1 - from].get(), SHUT_WR);
        watched[from].fd = -1;
      }
    }
    return seen;
  }};
}

/// Waits until `host` has exactly these listening sockets.
bool listens_on(const Hosts& hosts, std::size_t host, const std::string& pattern) {
  return hosts.run(host, text("for turn in $(seq 600); do ss -Hltn | awk '{print $4}' | sort | xargs | grep -Eqx '",
                              pattern, "' && exit; sleep 0.05; done; exit 1"));
}

const Variables kTcp{{"LOCKSTEP_TRANSPORT", "tcp"}};

}  // namespace

TEST_CASE("every waiting worker names who is missing, where, and the last thing seen: after 5 s, and in the error") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  const std::vector<std::string> addresses{"10.77.0.1:7000",   "10.77.0.2:7001",  "10.77.0.2:7002", "192.0.2.1:7003",
                                           "nobody.test:7004", "10.77.0.99:7005", "10.77.0.2:7006", "10.77.0.3:7007"};
  REQUIRE(hosts.run(0, "ip neighbour add 10.77.0.99 lladdr 02:00:00:00:00:99 dev eth0"));
  REQUIRE(hosts.run(2,
                    "nft 'add table ip t; add chain ip t out {type filter hook output priority 0;}; "
                    "add rule ip t out tcp dport 7000 drop'"));
  Process server = serve_http(hosts, 1, 7006);
  REQUIRE(server.next_line() == "listening");
  const auto on = [&hosts](std::size_t host) {
    return [&hosts, host] {
      hosts.enter(host);
      use_names("");
    };
  };
  Process walled_in = start(addresses, 7, {}, on(2));
  Process chief = start(addresses, 0, {.join_timeout = 9s}, on(0));
  Process joined = start(addresses, 1, {}, on(1));
  const auto check_explains = [](const std::string& message, const std::string& start, const std::string& dropped) {
    check_message(message,
                  {start, "no word from worker 2 (10.77.0.2:7002): connection refused (nothing listens there",
                   "worker 3 (192.0.2.1:7003): no route to it (is that host up",
                   "worker 4 (nobody.test:7004): no such name (", "worker 5 (10.77.0.99:7005): " + dropped,
                   "worker 6 (10.77.0.2:7006): not lockstep, or not ready: it does not speak lockstep's protocol",
                   "worker 7 (10.77.0.3:7007): it is running, but cannot reach the chief: " + dropped,
                   "can reach the chief at 10.77.0.1:7000"});
  };
  for (Process* worker : {&chief, &joined}) {
    check_explains(worker->next_line(), "lockstep: warning: still waiting for the cluster after 5 s", "");
    check_explains(worker->finish(), "Timeout: lockstep: the cluster did not form within 9 s", "timed out (");
  }
  check_message(walled_in.next_line(), {"lockstep: warning: still waiting for the cluster after 5 s",
                                        "cannot reach the chief, worker 0 (10.77.0.1:7000): ", "firewall"});
}

TEST_CASE("a name server that never answers does not outlast the join limit") {
  const Hosts hosts{1};
  if (!hosts.exist()) return;
  File server;
  Process worker = start({"chief.test:7000", "10.77.0.1:7001"}, 1, {.join_timeout = 1s}, [&] {
    hosts.enter(0);
    use_names("");
    server = bound(SOCK_DGRAM, 53);
    ::alarm(20);  // the resolver would take 150 s
  });
  check_message(worker.finish(), {"Timeout", "the lookup of its name has not finished (is DNS answering?"});
}

TEST_CASE("a name may resolve late, to several addresses of both families, and proxy variables change nothing") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  for (const std::size_t host : {0U, 1U, 2U})
    REQUIRE(hosts.run(host, text("ip address add fd77::", host + 1, "/64 dev eth0 nodad")));
  Variables variables = kTcp;
  for (const char* const name : {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "all_proxy", "grpc_proxy"}) {
    variables[name] = "http://10.77.0.1:9";
  }
  Process chief = start(knowing("10.77.0.1:7000", 0, 3, variables), [&] { hosts.enter(0); });
  Process over_six = start(knowing("[fd77::1]:7000", 1, 3, variables), [&] { hosts.enter(1); });
  Process late = start(knowing("chief.test:7000", 2, 3, variables), [&] {
    hosts.enter(2);
    use_names("");
    std::thread{[] {
      std::this_thread::sleep_for(500ms);
      write_file("/etc/hosts", "fd77::2 chief.test\n10.77.0.2 chief.test\n10.77.0.1 chief.test\n");
    }}.detach();
    write_file("/etc/host.conf", "multi on\n");
  });
  for (Process* worker : {&chief, &over_six, &late}) CHECK(worker->finish() == "3\n");
}

TEST_CASE("a worker's name has until the join limit, even if it is first needed by a collective") {
  const Hosts hosts{1};
  if (!hosts.exist()) return;
  const std::vector<std::string> addresses{"10.77.0.1:7000", "late.test:7001", "10.77.0.1:7002"};
  const auto say_others = [](LogLevel level, std::string_view line) {
    if (line.find("still trying to reach") == std::string_view::npos) return;
    say_warnings(level, line);
    write_file("/etc/hosts", "10.77.0.1 late.test\n");
  };
  Job job{3, [&](const std::vector<std::string>&, std::size_t rank) {
            hosts.enter(0);
            use_names("");
            return run_worker(
                addresses, rank,
                {.transport = Transport::tcp, .liveness_timeout = 2s, .algorithm = kUsesAllLinks, .log = say_others},
                count_replicas);
          }};
  check_message(job.worker(2).next_line(), {"lockstep: warning: worker 2", "worker 1 (late.test:7001): no such name"});
  check_all(job.finish(), 3, "3");
}

TEST_CASE("docker0, and a chief's name that maps to 127.0.1.1 on its own host, do no harm") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  for (const std::size_t host : {0U, 1U, 2U}) {
    REQUIRE(hosts.run(host, "ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0"));
  }
  const auto on = [&hosts](std::size_t host) {
    return [&hosts, host] {
      hosts.enter(host);
      use_names(host == 0 ? "127.0.1.1 chief\n" : "10.77.0.1 chief\n");
    };
  };
  std::array workers{start(knowing("chief:7000", 0, 4, kTcp), on(0)), start(knowing("chief:7000", 1, 4, kTcp), on(0)),
                     start(knowing("chief:7000", 2, 4, kTcp), on(1)), start(knowing("chief:7000", 3, 4, kTcp), on(2))};
  for (Process& worker : workers) CHECK(worker.finish() == "4\n");
}

TEST_CASE("a worker behind a port proxy binds one address and advertises another, and the secret is not on the wire") {
  const Hosts hosts{3};
  if (!hosts.exist()) return;
  const std::string secret = "correct horse battery staple";
  const Variables plain{{"LOCKSTEP_SECRET", secret}};
  Variables hidden = plain;
  hidden.insert({{"LOCKSTEP_BIND", "127.0.0.1:7001"}, {"LOCKSTEP_ADVERTISE", "10.77.0.2:9001"}});
  Process proxy = relay(hosts, 1, 9001, 7001);
  REQUIRE(proxy.next_line() == "listening");
  std::array workers{start(knowing("10.77.0.1:7000", 0, 3, plain), [&] { hosts.enter(0); }),
                     start(knowing("10.77.0.1:7000", 1, 3, hidden), [&] { hosts.enter(1); }),
                     start(knowing("10.77.0.1:7000", 2, 3, plain), [&] { hosts.enter(2); })};
  for (Process& worker : workers) CHECK(worker.finish() == "3\n");
  const std::string seen = proxy.finish();
  CHECK(seen.find("LKST") != std::string::npos);
  CHECK(seen.find(secret) == std::string::npos);
}

TEST_CASE("a worker listens on one port, and only on loopback if the whole cluster is there") {
  const Hosts hosts{2};
  if (!hosts.exist()) return;
  Process chief = start(knowing("localhost:7000", 0, 3), [&] { hosts.enter(0); });
  Process other = start(knowing("localhost:7000", 1, 3), [&] { hosts.enter(0); });
  CHECK(listens_on(hosts, 0, R"((127\.0\.0\.1:[0-9]+ ?){2})"));
  Process open = start({"10.77.0.2:7000", "127.0.0.1:7001"}, 0, {}, [&] { hosts.enter(1); });
  CHECK(listens_on(hosts, 1, R"((\*|0\.0\.0\.0):7000)"));
}

TEST_CASE("addresses that cannot work are refused at once") {
  const Hosts hosts{1};
  if (!hosts.exist()) return;
  const auto outcome = [&](const Variables& variables) {
    return start(knowing("10.77.0.1:7000", 1, 2, variables), [&] { hosts.enter(0); }).finish();
  };
  check_message(outcome({{"LOCKSTEP_BIND", "10.77.0.9"}}),
                {"Error", "cannot listen", "LOCKSTEP_BIND must be an address of this host"});
  check_message(outcome({{"LOCKSTEP_BIND", "eth0"}}), {"ConfigError", "must be the IP address of an interface"});
  check_message(outcome({{"LOCKSTEP_BIND", ":70000"}}), {"ConfigError", "LOCKSTEP_BIND"});
  check_message(outcome({{"LOCKSTEP_ADVERTISE", "0.0.0.0"}}), {"ConfigError", "no other worker can dial"});
}

TEST_CASE("where the chief's port is derived, jobs pass over other programs and each other") {
  const Hosts hosts{1};
  if (!hosts.exist()) return;
  const auto under_torchrun = [&](const std::string& run, int rank, int size) {
    return start({{"TORCHELASTIC_RUN_ID", run},
                  {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                  {"MASTER_ADDR", "localhost"},
                  {"MASTER_PORT", "29500"},
                  {"RANK", text(rank)},
                  {"WORLD_SIZE", text(size)}},
                 [&] { hosts.enter(0); });
  };
  constexpr std::uint16_t first_port = 30'509;
  Process server = serve_http(hosts, 0, first_port);
  REQUIRE(server.next_line() == "listening");
  Process first_chief = under_torchrun("first", 0, 2);
  REQUIRE(listens_on(hosts, 0, text(".*:", first_port + 1, ".*")));
  std::array second{under_torchrun("second", 1, 3), under_torchrun("second", 2, 3), under_torchrun("second", 0, 3)};
  for (Process& worker : second) CHECK(worker.finish() == "3\n");
  CHECK(under_torchrun("first", 1, 2).finish() == "2\n");
  CHECK(first_chief.finish() == "2\n");
}

}  // namespace lockstep::test

// Who gets into a job, and what both sides are told of those who do not.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <lockstep/net/host_links.hpp>
#include <lockstep/net/link/security_handshake.hpp>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "net/workers.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using detail::File;
using detail::text;

void send_to(const File& socket, const std::string& bytes) {
  ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

/// Until the other end has finished.
std::string read_from(const File& socket) {
  std::string bytes;
  for (char byte = 0; ::recv(socket.get(), &byte, 1, 0) == 1;) bytes += byte;
  return bytes;
}

const std::string kOtherVersion = "LKST\x7f\0\0\0\0\0\0\0\2\0\0\0[]"s;

/// The stranger is refused in the same words on both sides, and the job forms all the same.
void check_refused(const Variables& job, Variables stranger, std::initializer_list<std::string> words) {
  const Ports ports{1};
  const std::string address = ports.addresses()[0];
  Process chief = start(knowing(address, 0, 2, job));
  const std::string outcome = start(knowing(address, 1, 2, std::move(stranger))).finish();
  const std::string start_of_error = "ConfigError: lockstep: ";
  check_message(outcome, {start_of_error + "the chief, worker 0 (" + address + "), refused a worker "});
  for (const std::string& word : words) check_message(outcome, {"", word});
  CHECK(chief.next_line() ==
        "lockstep: warning: " + outcome.substr(start_of_error.size()) + " It called from 127.0.0.1.");
  CHECK(start(knowing(address, 1, 2, job)).finish() == "2\n");
  CHECK(chief.finish() == "2\n");
}

std::uint64_t fresh_token() { return std::mt19937_64{std::random_device{}()}(); }

}  // namespace

TEST_CASE("a stale worker and another size are refused with the reason, on both sides") {
  check_refused({{"LOCKSTEP_JOB", "today"}}, {{"LOCKSTEP_JOB", "yesterday"}},
                {"its job is \"yesterday\", but this one is \"today\""});
  check_refused({}, {{"LOCKSTEP_WORLD_SIZE", "3"}}, {"its cluster has 3 workers, but this one has 2"});
}

TEST_CASE("a worker of another cluster is refused on both sides, and named as such while its rank is missing") {
  const Ports ports{3};
  const auto all = ports.addresses();
  Process chief = start({all[0], all[1]}, 0, {.join_timeout = 3s});
  check_message(start({all[0], all[2]}, 1).finish(), {"ConfigError:", "refused a worker 1", "other addresses"});
  check_message(chief.next_line(), {"lockstep: warning:", "other addresses"});
  check_message(chief.finish(),
                {"Timeout", "no word from worker 1 (" + all[1] + "): the chief, worker 0", "other addresses"});
}

TEST_CASE("of two workers with one rank, the second is refused on both sides") {
  const Ports ports{1};
  const std::string address = ports.addresses()[0];
  Process chief = start(knowing(address, 0, 3));
  std::array twins{start(knowing(address, 1, 3)), start(knowing(address, 1, 3))};
  check_message(chief.next_line(), {"lockstep: warning: the chief", "another process has joined with that rank"});
  CHECK(start(knowing(address, 2, 3)).finish() == "3\n");
  const auto [seated, refused] = std::minmax({twins[0].finish(), twins[1].finish()});
  CHECK(seated == "3\n");
  check_message(refused, {"ConfigError", "another process has joined with that rank"});
  CHECK(chief.finish() == "3\n");
}

TEST_CASE("another version of lockstep is named on both sides, once") {
  const Ports ports{2};
  Process chief = start(ports.addresses(), 0);
  for (int attempt = 0; attempt < 2; ++attempt) {
    const File stranger = connect_to(ports[0]);
    send_to(stranger, kOtherVersion);
    CHECK(read_from(stranger).starts_with("LKST\2\0"s));
  }
  CHECK(start(ports.addresses(), 1).finish() == "2\n");
  check_message(chief.next_line(),
                {"lockstep: warning: worker 0", "refused a worker at 127.0.0.1: it speaks version 127"});
  CHECK(chief.finish() == "2\n");

  ports.occupy(0);
  Process worker = start(ports.addresses(), 1);
  const File newer_chief = ports.accept(0);
  send_to(newer_chief, kOtherVersion);
  check_message(worker.finish(), {"ConfigError", "cannot be joined: it speaks version 127", "this worker version 2"});
}

TEST_CASE("idle and garbage connections take nobody's place, even when there are more than descriptors") {
  for (const rlim_t descriptors : {rlim_t{100}, rlim_t{1000}}) {
    const Ports ports{2};
    Process chief =
        start(ports.addresses(), 0, {.transport = Transport::tcp, .join_timeout = 60s, .liveness_timeout = 1h}, [=] {
          const rlimit limit{.rlim_cur = descriptors, .rlim_max = descriptors};
          ::setrlimit(RLIMIT_NOFILE, &limit);
        });
    std::vector<File> strays;
    for (const std::string& garbage :
         {"LK"s, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"s, "LKST\2\0\0\0\0\0\0\0\xff\xff\xff\xff"s,
          detail::encode(detail::Greeting{}), detail::frame_of(detail::Failure{.message = "forged"})->head}) {
      send_to(strays.emplace_back(connect_to(ports[0])), garbage);
    }
    while (strays.size() < 300) strays.push_back(connect_to(ports[0]));
    CHECK(start(ports.addresses(), 1).finish() == "2\n");
    CHECK(lines_of(chief.finish()).back() == "2");  // perhaps after a warning about descriptors
  }
}

TEST_CASE("a chief with too few descriptors for its workers says so") {
  const Ports ports{1};
  constexpr int size = 12;
  Process chief = start(knowing(ports.addresses()[0], 0, size), [] {
    const rlimit limit{.rlim_cur = static_cast<rlim_t>(File{::socket(AF_UNIX, SOCK_STREAM, 0)}.get()) + size,
                       .rlim_max = 1000};
    ::setrlimit(RLIMIT_NOFILE, &limit);
  });
  std::deque<Process> workers;
  for (int rank = 1; rank < size; ++rank) {
    workers.emplace_back([&] { return start(knowing(ports.addresses()[0], rank, size)).finish(); });
  }
  check_message(chief.next_line(), {"lockstep: warning: cannot accept a connection: Too many open files", "ulimit -n"});
}

TEST_CASE("with a secret, workers of one host share memory and others use TCP, and the start-up line says so") {
  const auto say = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
  Job job{Layout::mixed(), count_replicas, {.secret = "sesame", .log = say}};
  check_message(job.worker(0).next_line(), {"lockstep:", "shared memory with 1 worker, TCP to 1 host; authenticated"});
  CHECK(job.worker(0).finish() == "4\n4\n");
}

TEST_CASE("shared memory goes only between workers that prove themselves to each other") {
  const auto key_of = [](const std::string& secret) {
    return secret.empty() ? std::nullopt : std::optional{detail::Key{{.secret = secret}}};
  };
  const auto hand_over = [&](const std::string& first_secret, const std::string& guest_secret, bool is_expected) {
    const std::array tokens{fresh_token(), fresh_token()};
    detail::HostLinks first{key_of(first_secret)};
    detail::HostLinks guest{key_of(guest_secret)};
    REQUIRE((first.listen(tokens[0]) && guest.listen(tokens[1]) && guest.connect(tokens[0])));
    first.accept_all(std::span{tokens}.last(is_expected ? 1 : 0));
    first.publish(4096);
    return detail::trouble_with([&] { static_cast<void>(guest.map(4096, {})); });
  };
  CHECK(hand_over("right", "right", true).empty());
  CHECK(hand_over("", "", true).empty());
  for (const std::string& trouble : {hand_over("right", "wrong", true), hand_over("right", "", true),
                                     hand_over("", "right", true), hand_over("", "", false)}) {
    check_message(trouble, {"the host's first worker did not prove"});
  }
}

TEST_CASE("workers of different users do not share memory") {
  if (::geteuid() != 0) {
    std::puts("SKIPPED: running a worker as another user takes root");
    return;
  }
  const auto say = [](LogLevel, std::string_view line) { Process::say(std::string{line}); };
  Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            constexpr uid_t nobody = 65'534;
            const bool has_changed = ::seteuid(rank == 0 ? 0 : nobody) == 0;
            const std::string count =
                run_worker(addresses, rank, {.secret = "shared by two users", .log = say}, count_replicas);
            return has_changed && ::seteuid(0) == 0 ? count : "the user did not change";
          }};
  for (const std::size_t worker : {0U, 1U}) {
    CHECK(job.worker(worker).next_line().find(" in all; TCP to 1 host;") != std::string::npos);
    CHECK(job.worker(worker).finish() == "2\n");
  }
}

}  // namespace lockstep::test

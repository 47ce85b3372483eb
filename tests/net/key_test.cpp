// Where a worker's key comes from.
#include <doctest/doctest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <iterator>
#include <lockstep/net/link/key.hpp>
#include <optional>
#include <set>
#include <string>

#include "net/workers.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"
#include "support/workloads.hpp"

namespace lockstep::test {
namespace {

using detail::text;

const std::string kLongSecret = "a secret that is long enough to be used as it is";

/// The fingerprint of the key of a worker with only these variables, or its error.
std::string key_under(const Variables& variables, const Options& options = {}) {
  const auto environment = [&](const char* name) {
    return variables.contains(name) ? std::optional{variables.at(name)} : std::nullopt;
  };
  return outcome_of(
      [&] { return detail::hex(detail::Key{detail::resolve(options, 1, environment), environment}.fingerprint(), 8); });
}

std::string key_of_text(const std::string& secret) {
  const std::string fingerprint = key_under({{"LOCKSTEP_SECRET", secret}});
  REQUIRE(fingerprint.size() == 8);
  return fingerprint;
}

std::string key_in_file(const std::string& path) { return key_under({{"LOCKSTEP_SECRET_FILE", path}}); }

unsigned mode_of(const std::string& path) { return static_cast<unsigned>(std::filesystem::status(path).permissions()); }

bool can_change_owners() {
  if (::geteuid() != 0) std::puts("SKIPPED: giving a file to another user takes root");
  return ::geteuid() == 0;
}

constexpr uid_t kAnotherUser = 65'534;

}  // namespace

TEST_CASE("the key is the option, or else the variable, or else the named file, or else the user's key file") {
  const Scratch home;
  Variables variables{{"HOME", home.folder()},
                      {"LOCKSTEP_SECRET", kLongSecret + "2"},
                      {"LOCKSTEP_SECRET_FILE", home.write("named", kLongSecret + "3")}};
  CHECK(key_under(variables, {.secret = kLongSecret + "1"}) == key_of_text(kLongSecret + "1"));
  CHECK(key_under(variables) == key_of_text(kLongSecret + "2"));
  variables["LOCKSTEP_SECRET"] = "";
  CHECK(key_under(variables) == key_of_text(kLongSecret + "3"));
  CHECK(!std::filesystem::exists(home.path(".config")));
  variables["LOCKSTEP_SECRET_FILE"] = "";
  const std::string made = key_under(variables);
  CHECK(made == key_in_file(home.path(".config/lockstep/secret")));
  CHECK(std::set{made, key_of_text(kLongSecret + "1"), key_of_text(kLongSecret + "2")}.size() == 3);
}

TEST_CASE("a named secret file may have any mode, lie behind links, and be saved by any editor") {
  const Scratch scratch;
  const std::string expected = key_of_text(kLongSecret);
  for (const std::string& content : {kLongSecret, kLongSecret + "\n", kLongSecret + "\r\n", kLongSecret + " \n\n",
                                     "\xef\xbb\xbf" + kLongSecret + "\r\n", '"' + kLongSecret + "\"\n"}) {
    CAPTURE(content);
    CHECK(key_in_file(scratch.write("secret", content)) == expected);
  }
  std::filesystem::create_directory_symlink(scratch.folder(), scratch.path("..data"));  // as Kubernetes mounts it
  std::filesystem::create_symlink("..data/secret", scratch.path("mounted"));
  for (const mode_t mode : {0400U, 0644U, 0777U}) {
    REQUIRE(::chmod(scratch.path("secret").c_str(), mode) == 0);
    CHECK(key_in_file(scratch.path("mounted")) == expected);
  }
  const std::string longest(detail::kMaxSecretBytes, 'x');
  CHECK(key_in_file(scratch.write("longest", "\xef\xbb\xbf" + longest + "\r\n")) == key_of_text(longest));
}

TEST_CASE("a named secret file that cannot be used is an error, and no other key takes its place") {
  const Scratch home;
  const auto check_unusable = [&](const std::string& path, const std::string& why) {
    check_message(key_under({{"HOME", home.folder()}, {"LOCKSTEP_SECRET_FILE", path}}),
                  {"ConfigError", path, "LOCKSTEP_SECRET_FILE", why});
  };
  const std::string longest(detail::kMaxSecretBytes, 'x');
  check_unusable(home.path("missing"), "No such file");
  check_unusable(home.folder(), "Is a directory");
  check_unusable(home.write("empty", ""), "is empty");
  check_unusable(home.write("blank", " \r\n"), "is empty");
  check_unusable(home.write("long", longest + "x"), "4096 bytes at most");
  check_unusable(home.write("long", "start" + std::string(5000, '\n') + "end"), "4096 bytes at most");
  REQUIRE(::mkfifo(home.path("pipe").c_str(), 0600) == 0);
  check_unusable(home.path("pipe"), "is a pipe");
  check_message(key_under({{"LOCKSTEP_SECRET", longest + "x"}}), {"ConfigError", "LOCKSTEP_SECRET", "4096 at most"});
}

TEST_CASE("of many processes that race to make the key file, all get one key, which only its owner can read") {
  std::set<std::string> keys;
  for (int round = 0; round < 5; ++round) {
    const Scratch home;
    const Gate go;
    std::deque<Process> racers;
    while (racers.size() < 12) {
      racers.emplace_back([&] {
        ::umask(0);
        go.wait();
        return key_under({{"HOME", home.folder()}});
      });
    }
    go.open();
    const std::string first = racers.front().finish();
    for (racers.pop_front(); !racers.empty(); racers.pop_front()) CHECK(racers.front().finish() == first);
    const std::string folder = home.path(".config/lockstep");
    CHECK(first == key_in_file(folder + "/secret"));
    CHECK(mode_of(folder) == 0700);
    CHECK(mode_of(folder + "/secret") == 0600);
    CHECK(std::filesystem::file_size(folder + "/secret") == 65);
    CHECK(std::distance(std::filesystem::directory_iterator{folder}, {}) == 1);
    keys.insert(first);
  }
  CHECK(keys.size() == 5);
}

TEST_CASE("a key file that others can read or write, or that is another user's, is refused with the cure") {
  const Scratch home;
  const Variables variables{{"HOME", home.folder()}};
  const std::string key = key_under(variables);
  const std::string path = home.path(".config/lockstep/secret");
  for (const mode_t mode : {0640U, 0604U, 0620U}) {
    REQUIRE(::chmod(path.c_str(), mode) == 0);
    check_message(key_under(variables), {"ConfigError", "open to other users", "chmod 600 " + path});
  }
  REQUIRE(::chmod(path.c_str(), 0400) == 0);
  CHECK(key_under(variables) == key);
  if (!can_change_owners()) return;
  REQUIRE(::chown(path.c_str(), kAnotherUser, kAnotherUser) == 0);
  check_message(key_under(variables), {"ConfigError", "belongs to another user", "LOCKSTEP_SECRET_FILE=" + path});
}

TEST_CASE("XDG_CONFIG_HOME comes before HOME, unless it is empty or relative") {
  const Scratch home;
  const auto under = [&](const std::string& folder) {
    return key_under({{"HOME", home.folder()}, {"XDG_CONFIG_HOME", folder}});
  };
  const std::string key = under(home.path("settings"));
  CHECK(key == key_in_file(home.path("settings/lockstep/secret")));
  CHECK(!std::filesystem::exists(home.path(".config")));
  const std::string usual = under("");
  CHECK(usual == key_in_file(home.path(".config/lockstep/secret")));
  CHECK(under("relative") == usual);
}

TEST_CASE("without a home that can be written, the key is in a temporary folder that must be private") {
  const Scratch temporary;
  const std::string folder = temporary.path(text("lockstep-", ::geteuid()));
  const Variables homeless{{"TMPDIR", temporary.folder()}};
  const std::string key = key_under(homeless);
  CHECK(key == key_in_file(folder + "/secret"));
  CHECK(mode_of(folder) == 0700);
  for (const std::string& home : {temporary.path("missing/home"), temporary.write("file", ""), std::string{"/proc"}}) {
    CHECK(key_under({{"HOME", home}, {"TMPDIR", temporary.folder()}}) == key);
  }
  check_message(key_under({{"TMPDIR", "/proc"}}), {"ConfigError", "cannot write a key", "Set LOCKSTEP_SECRET"});

  const auto check_not_private = [&] {
    check_message(key_under(homeless), {"ConfigError", folder, "is not a private folder of this user"});
  };
  REQUIRE(::chmod(folder.c_str(), 0755) == 0);
  check_not_private();
  REQUIRE(::chmod(folder.c_str(), 0700) == 0);
  std::filesystem::rename(folder, temporary.path("elsewhere"));
  std::filesystem::create_directory_symlink("elsewhere", folder);
  check_not_private();
  std::filesystem::remove(folder);
  std::filesystem::rename(temporary.path("elsewhere"), folder);
  CHECK(key_under(homeless) == key);
  if (!can_change_owners()) return;
  REQUIRE(::chown(folder.c_str(), kAnotherUser, kAnotherUser) == 0);
  check_not_private();
}

// With Python's hashlib and hmac: HMAC-SHA256(root, "fingerprint"), where the root is HMAC-SHA256("lockstep key 1",
// secret) or scrypt(secret, "lockstep key 1", N = 16384, r = 8, p = 2). The first four bytes are read as a
// little-endian number.
TEST_CASE("a secret of under 32 bytes is stretched by scrypt, and a longer one is not") {
  CHECK(key_of_text(std::string(31, 'x')) == "ad497aa4");
  CHECK(key_of_text(std::string(32, 'x')) == "acc8126f");
}

}  // namespace lockstep::test

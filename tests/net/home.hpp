// A user's home folder on one host.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/key.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "support/scratch.hpp"

namespace lockstep::test {

class Home {
 public:
  [[nodiscard]] std::string key_file() const { return folder_.path(".config/lockstep/secret"); }

  /// As messages have it. The key is made if there is none yet.
  [[nodiscard]] std::string fingerprint() const {
    const auto only_home = [this](std::string_view name) {
      return name == "HOME" ? std::optional{folder_.folder()} : std::nullopt;
    };
    return detail::hex(detail::Key{{}, only_home}.fingerprint(), 8);
  }

  void copy_key_of(const Home& other) const {
    for (const Home* home : {this, &other}) static_cast<void>(home->fingerprint());
    std::filesystem::copy_file(other.key_file(), key_file(), std::filesystem::copy_options::overwrite_existing);
  }

  /// Makes it the only source of a key for the calling process, which has one thread.
  void enter() const {
    // NOLINTBEGIN(concurrency-mt-unsafe)
    ::setenv("HOME", folder_.folder().c_str(), 1);
    for (const char* const name : {"XDG_CONFIG_HOME", "LOCKSTEP_SECRET", "LOCKSTEP_SECRET_FILE"}) ::unsetenv(name);
    // NOLINTEND(concurrency-mt-unsafe)
  }

 private:
  Scratch folder_;
};

}  // namespace lockstep::test

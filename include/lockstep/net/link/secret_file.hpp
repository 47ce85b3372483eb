// Files that hold a secret: one that the user names, and the one that is made on first use.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

struct SecretFile {
  std::string path;
  std::string secret;
};

/// The file's text, tidied as a variable's is, so that the same secret works in both.
[[nodiscard]] inline std::string read_secret(const File& file, const std::string& what) {
  std::string raw(kMaxSecretBytes + 8, '\0');
  const ssize_t length = ::pread(file.get(), raw.data(), raw.size(), 0);
  if (length < 0 && errno == ESPIPE) {
    throw ConfigError{text(what, " is a pipe, which only one worker could read; use a file, or LOCKSTEP_SECRET")};
  }
  if (length < 0) throw ConfigError{text("cannot read ", what, ": ", error_text(errno))};
  const bool is_cut = static_cast<std::size_t>(length) == raw.size();
  raw.resize(static_cast<std::size_t>(length));
  if (raw.starts_with("\xef\xbb\xbf")) raw.erase(0, 3);
  const std::string secret{unquoted(raw)};
  if (is_cut || secret.size() > kMaxSecretBytes) {
    throw ConfigError{text(what, " may have ", kMaxSecretBytes, " bytes at most")};
  }
  if (secret.empty()) throw ConfigError{text(what, " is empty; write a long random text into it")};
  return secret;
}

inline constexpr int kSecretFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;

/// It may have any owner and mode, as a Kubernetes secret has. @throws ConfigError
[[nodiscard]] inline SecretFile named_secret_file(const std::string& path) {
  const std::string what = text("the file ", path_in_quotes(path), " (LOCKSTEP_SECRET_FILE)");
  const File file{::open(path.c_str(), kSecretFlags)};
  if (!file) throw ConfigError{text("cannot read ", what, ": ", error_text(errno))};
  return {path, read_secret(file, what)};
}

enum class Privacy : std::uint8_t { own, open_to_others, of_another_user };

[[nodiscard]] inline Privacy privacy_of(const File& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || status.st_uid != ::geteuid()) return Privacy::of_another_user;
  return (status.st_mode & 077U) == 0 ? Privacy::own : Privacy::open_to_others;
}

/// Writes it under another name and links it into place, which is atomic on NFS too. So of many workers that race, one
/// wins, and none reads half a key.
inline void make_secret_in(const File& folder) {
  const std::string draft = ".secret-" + hex(random_token(), 16);
  const File file{::openat(folder.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  if (!file) return;
  std::string secret;
  for (int word = 0; word < 4; ++word) secret += hex(random_token(), 16);
  secret += '\n';
  std::span<const std::byte> bytes = std::as_bytes(std::span{secret});
  if (write_all(file.get(), bytes) == 0 && ::fsync(file.get()) == 0) {
    [[maybe_unused]] const int lost_the_race = ::linkat(folder.get(), draft.c_str(), folder.get(), "secret", 0);
  }
  ::unlinkat(folder.get(), draft.c_str(), 0);
}

/// The secret in `folder`, which is made if it is not there. Empty if it cannot be. @throws ConfigError
[[nodiscard]] inline std::optional<SecretFile> secret_in(const File& folder, const std::string& folder_path) {
  if (!folder) return std::nullopt;
  if (::faccessat(folder.get(), "secret", F_OK, 0) != 0) make_secret_in(folder);
  const File file{::openat(folder.get(), "secret", kSecretFlags)};
  if (!file && errno == ENOENT) return std::nullopt;

  const std::string path = folder_path + "/secret";
  const std::string what = "the key file " + path_in_quotes(path);
  if (!file) throw ConfigError{text("cannot read ", what, ": ", error_text(errno))};
  const Privacy privacy = privacy_of(file);
  if (privacy == Privacy::of_another_user) {  // as under sudo, or in a container with the home mounted
    throw ConfigError{
        text(what, " belongs to another user. If you trust it, set LOCKSTEP_SECRET_FILE=", shell_word(path))};
  }
  if (privacy == Privacy::open_to_others) {
    throw ConfigError{text(
        what, " is open to other users, who could then join your jobs. If none has read it, run chmod 600 ",
        shell_word(path),
        "; otherwise delete it, and a new one is made. Where the file system keeps no modes, set LOCKSTEP_SECRET")};
  }
  return SecretFile{path, read_secret(file, what)};
}

/// `lockstep/secret` in the user's configuration folder. Without one that can be written, it is in a private folder
/// among the temporary files. @throws ConfigError
[[nodiscard]] inline SecretFile default_secret_file(const Environment& environment) {
  constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
  std::string configuration = environment("XDG_CONFIG_HOME").value_or("");
  if (const std::string home = environment("HOME").value_or(""); !configuration.starts_with('/')) {
    configuration = home.starts_with('/') ? home + "/.config" : "";
  }
  if (!configuration.empty()) {
    const std::string path = configuration + "/lockstep";
    ::mkdir(configuration.c_str(), 0700);
    ::mkdir(path.c_str(), 0700);
    if (auto found = secret_in(File{::open(path.c_str(), kFolderFlags)}, path)) return *found;
  }

  const std::string temporary = environment("TMPDIR").value_or("");
  const std::string path = text(temporary.starts_with('/') ? temporary : "/tmp", "/lockstep-", ::geteuid());
  const int refusal = ::mkdir(path.c_str(), 0700) == 0 ? 0 : errno;
  const File folder{::open(path.c_str(), kFolderFlags | O_NOFOLLOW)};
  if (refusal == EEXIST && privacy_of(folder) != Privacy::own) {
    throw ConfigError{text("there is no home folder to keep a key in, and ", path_in_quotes(path),
                           " is not a private folder of this user. Remove it, or set LOCKSTEP_SECRET")};
  }
  if (auto found = secret_in(folder, path)) return *found;
  throw ConfigError{text("cannot write a key in the home folder or in ", path_in_quotes(path),
                         ". Set LOCKSTEP_SECRET to a long random text, the same for all workers")};
}

}  // namespace lockstep::detail

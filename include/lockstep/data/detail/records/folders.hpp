// Making, listing and syncing a folder for a job's output.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/patterns.hpp>
#include <lockstep/data/file_name.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// With a leading `~` expanded, which a shell leaves alone in `--flag=~/x`. @throws DataError for a URL.
[[nodiscard]] inline std::string local_path(const FileName& name) {
  const std::string path = name.c_str();
  if (is_url(path)) throw DataError{text(name.quoted(), " is a URL, but only files can be used. Mount it")};
  return with_home(path, process_environment);
}

/// Adds the names in a folder to `names`, and returns 0 or an `errno`. libstdc++'s `directory_iterator` would end the
/// process if it ran out of memory.
[[nodiscard]] inline int list_folder(const char* path, std::vector<std::string>& names) {
  const auto close = [](DIR* folder) { ::closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> folder{::opendir(path)};
  if (!folder) return errno;
  for (;;) {
    errno = 0;
    const dirent* const entry = ::readdir(folder.get());  // NOLINT(concurrency-mt-unsafe): the stream is this call's
    if (entry == nullptr) return errno;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
}

/// Makes the folder's entries last through a power cut. @throws DataError
inline void sync_folder(const std::string& path) {
  const File folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  // Some folders may not be read, and some file systems cannot sync one.
  if (!folder || ::fsync(folder.get()) == 0 || errno == EINVAL || errno == ENOTSUP) return;
  throw DataError{text("cannot sync the folder ", path_in_quotes(path), ": ", error_text(errno))};
}

/// Makes the folder and its parents, unless they exist, and returns its absolute path. @throws DataError
[[nodiscard]] inline std::string make_folder(const FileName& name) {
  const std::string path = local_path(name);
  const auto fail = [&] { throw DataError{text("cannot make the folder ", name.quoted(), ": ", error_text(errno))}; };
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (entry_exists(part)) continue;
    if (::mkdir(part.c_str(), 0777) != 0 && errno != EEXIST) fail();
    sync_folder(part + "/..");
  }
  const auto release = [](char* memory) { std::free(memory); };
  const std::unique_ptr<char, decltype(release)> absolute{::realpath((path + "/.").c_str(), nullptr)};
  if (!absolute) fail();
  return absolute.get();
}

}  // namespace lockstep::detail

// The bodies of data/detail/records/output_file.hpp.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

struct FreeMemory {
  void operator()(char* memory) const noexcept { std::free(memory); }
};

template <class Call>
auto retry_on_signal(const Call& call) -> decltype(call()) {
  for (;;) {
    if (const auto result = call(); result >= 0 || errno != EINTR) return result;
  }
}

OutputFile::OutputFile(FileName name, std::string_view prefix) : name_{std::move(name)}, prefix_{prefix} {
  struct stat earlier{};
  if (::stat(name_.c_str(), &earlier) != 0) {
    if (errno != ENOENT) fail(errno);
    create_beside(name_.c_str(), 0666);
  } else if (S_ISREG(earlier.st_mode)) {
    // A rename would replace a read-only file, and a link rather than its target.
    if (::faccessat(AT_FDCWD, name_.c_str(), W_OK, AT_EACCESS) != 0) fail(errno);
    const std::unique_ptr<char, FreeMemory> target{::realpath(name_.c_str(), nullptr)};
    if (!target) fail(errno);
    create_beside(target.get(), earlier.st_mode & 0777U);
    static_cast<void>(::fchmod(file_.get(), earlier.st_mode & 0777U));  // undoes the umask, where there are modes
  } else {
    file_ = File{retry_on_signal([&] { return ::open(name_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY); })};
    if (!file_) fail(errno);
  }
}

OutputFile::OutputFile(FileName name, InPlace /*tag*/) : name_{std::move(name)} {
  open_folder_of(name_.c_str());
  file_ = File{retry_on_signal(
      [&] { return ::openat(folder_.get(), final_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); })};
  if (!file_) fail(errno);
  temporary_ = final_;
}

OutputFile::~OutputFile() {
  file_ = File{};  // a mounted bucket removes no file that is being written
  if (!temporary_.empty() && !in_forked_child()) ::unlinkat(folder_.get(), temporary_.c_str(), 0);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  check_owner();
  if (const int code = write_all(file_.get(), bytes); code != 0) fail(code);
}

void OutputFile::start_flush() noexcept {
  static_cast<void>(::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE));
}

void OutputFile::sync() {
  check_owner();
  if (temporary_.empty() || !file_) return;
  // Some file systems report a full disk only now. And after a crash, the name must not come back without the data.
  if (retry_on_signal([&] { return ::fsync(file_.get()); }) != 0 && errno != EINVAL) fail(errno);
  // Others upload at each close. `File` ignores the result of its own.
  if (const int copy = ::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0); copy >= 0 && ::close(copy) != 0) fail(errno);
  file_ = File{};
}

void OutputFile::commit() {
  sync();
  if (temporary_.empty()) return;
  if (temporary_ != final_ && ::renameat(folder_.get(), temporary_.c_str(), folder_.get(), final_.c_str()) != 0) {
    errno == ENOENT ? fail("it was removed before it was whole; is another job writing there?") : fail(errno);
  }
  temporary_.clear();
}

void OutputFile::open_folder_of(const std::string& path) {
  const std::size_t name_start = path.rfind('/') + 1;  // 0 without a slash
  final_ = path.substr(name_start);
  if (final_.empty()) fail(ENOENT);
  const std::string folder = path.substr(0, name_start) + ".";
  folder_ = File{retry_on_signal([&] { return ::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC); })};
  if (!folder_) fail(errno);
}

void OutputFile::create_beside(const std::string& path, mode_t mode) {
  open_folder_of(path);
  for (auto number = std::chrono::system_clock::now().time_since_epoch().count(); !file_; ++number) {
    temporary_ = text(prefix_, ::getpid(), "-", number, ".partial");
    file_ = File{::openat(folder_.get(), temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)};
    if (!file_ && errno != EEXIST && errno != EINTR) fail(errno);
  }
}

void OutputFile::check_owner() const {
  if (in_forked_child()) fail("it was opened before a fork, and belongs to the parent");
}

void OutputFile::fail(int code) const { fail(error_text(code)); }

void OutputFile::fail(const std::string& reason) const {
  throw DataError{text("cannot write ", name_.quoted(), ": ", reason)};
}

}  // namespace lockstep::detail

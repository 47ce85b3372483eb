// Writing a file that appears whole or not at all.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <lockstep/core/error.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/file_name.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// Writes under a hidden name in the same folder, which `commit` renames and the destructor otherwise removes. A pipe
/// or a device is written directly. Every `DataError` names the file.
class OutputFile {
 public:
  /// The hidden name starts with `prefix`, and ends in ".partial".
  explicit OutputFile(FileName name, std::string_view prefix = ".lockstep-") : name_{std::move(name)}, prefix_{prefix} {
    struct stat earlier{};
    if (::stat(name_.c_str(), &earlier) != 0) {
      if (errno != ENOENT) fail(errno);
      create_beside(name_.c_str(), 0666);
    } else if (S_ISREG(earlier.st_mode)) {
      // A rename would replace a read-only file, and a link rather than its target.
      if (::faccessat(AT_FDCWD, name_.c_str(), W_OK, AT_EACCESS) != 0) fail(errno);
      const std::unique_ptr<char, Free> target{::realpath(name_.c_str(), nullptr)};
      if (!target) fail(errno);
      create_beside(target.get(), earlier.st_mode & 0777U);
      static_cast<void>(::fchmod(file_.get(), earlier.st_mode & 0777U));  // undoes the umask, where there are modes
    } else {
      file_ = File{retried([&] { return ::open(name_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY); })};
      if (!file_) fail(errno);
    }
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    if (!temporary_.empty() && !in_forked_child()) ::unlinkat(folder_.get(), temporary_.c_str(), 0);
  }

  [[nodiscard]] bool in_forked_child() const noexcept { return ::getpid() != maker_; }

  void write(std::span<const std::byte> bytes) {
    check_owner();
    while (!bytes.empty()) {
      const ssize_t written = retried([&] { return ::write(file_.get(), bytes.data(), bytes.size()); });
      if (written <= 0) fail(written < 0 ? errno : ENOSPC);
      bytes = bytes.subspan(static_cast<std::size_t>(written));
    }
  }

  /// Lets the disk begin on what has been written. It is a hint: `commit` reports any error.
  void start_flush() noexcept { static_cast<void>(::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE)); }

  /// The next `write` goes over the start of the file.
  void rewind() {
    if (::lseek(file_.get(), 0, SEEK_SET) != 0) fail(errno);
  }

  /// Ends the writing. `commit` does this, unless it has been done.
  void sync() {
    check_owner();
    if (temporary_.empty() || !file_) return;
    // Some file systems report a full disk only now. And after a crash, the name must not come back without the data.
    if (retried([&] { return ::fsync(file_.get()); }) != 0 && errno != EINVAL) fail(errno);
    // Others upload at each close. `File` ignores the result of its own.
    if (const int copy = ::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0); copy >= 0 && ::close(copy) != 0) fail(errno);
    file_ = File{};
  }

  /// Gives the file its name.
  void commit() {
    sync();
    if (temporary_.empty()) return;
    if (::renameat(folder_.get(), temporary_.c_str(), folder_.get(), final_.c_str()) != 0) {
      errno == ENOENT ? fail("it was removed before it was whole; is another job writing there?") : fail(errno);
    }
    temporary_.clear();
  }

 private:
  struct Free {
    void operator()(char* memory) const noexcept { std::free(memory); }
  };

  template <class Call>
  static auto retried(const Call& call) -> decltype(call()) {
    for (;;) {
      if (const auto result = call(); result >= 0 || errno != EINTR) return result;
    }
  }

  /// The folder stays open, so that a change of the working directory does no harm.
  void create_beside(const std::string& path, mode_t mode) {
    const std::size_t name_start = path.rfind('/') + 1;  // 0 without a slash
    final_ = path.substr(name_start);
    if (final_.empty()) fail(ENOENT);
    const std::string folder = path.substr(0, name_start) + ".";
    folder_ = File{retried([&] { return ::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC); })};
    if (!folder_) fail(errno);
    for (auto number = std::chrono::system_clock::now().time_since_epoch().count(); !file_; ++number) {
      temporary_ = text(prefix_, maker_, "-", number, ".partial");
      file_ = File{::openat(folder_.get(), temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)};
      if (!file_ && errno != EEXIST && errno != EINTR) fail(errno);
    }
  }

  void check_owner() const {
    if (in_forked_child()) fail("it was opened before a fork, and belongs to the parent");
  }

  [[noreturn]] void fail(int code) const { fail(error_text(code)); }
  [[noreturn]] void fail(const std::string& reason) const {
    throw DataError{text("cannot write ", name_.quoted(), ": ", reason)};
  }

  FileName name_;
  std::string prefix_;
  pid_t maker_ = ::getpid();
  File folder_;
  File file_;
  std::string final_;
  std::string temporary_;  // empty for a pipe or a device, and after `commit`
};

}  // namespace lockstep::detail

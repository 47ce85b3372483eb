// The files through which lockstep-run's agent proves to elastic workers that another has died, and in which position.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace lockstep::detail {

/// The variable that names a worker's folder. That holds its position file, and the log of the others' deaths.
inline constexpr const char* kAgentFolderVariable = "LOCKSTEP_AGENT_FOLDER";
inline constexpr std::string_view kPositionFilePrefix = "position.";
inline constexpr std::string_view kDeathLogName = "deaths";

/// A member's id, and the highest generation that it knows or has voted for. Once the member's process has ended, that
/// is its death certificate.
struct MemberPosition {
  /// For a member that is gone, but has left no certificate.
  static constexpr std::uint32_t kUnknown = std::numeric_limits<std::uint32_t>::max();
  static constexpr std::size_t kBytes = sizeof(std::uint64_t) + sizeof(std::uint32_t);

  std::uint64_t id = 0;
  std::uint32_t generation = 0;

  friend auto fields(MemberPosition& self) { return std::tie(self.id, self.generation); }
};

/// The record at `index` of a position file or a death log, if all of it is there.
[[nodiscard]] inline std::optional<MemberPosition> read_position(const File& file, std::size_t index = 0) {
  std::string bytes(MemberPosition::kBytes, '\0');
  const auto offset = static_cast<off_t>(index * bytes.size());
  if (::pread(file.get(), bytes.data(), bytes.size(), offset) != std::ssize(bytes)) return std::nullopt;
  return decode<MemberPosition>(bytes);
}

[[nodiscard]] inline bool write_position(const File& file, MemberPosition position, std::size_t index = 0) {
  const std::string bytes = encode(position);
  const auto offset = static_cast<off_t>(index * bytes.size());
  return ::pwrite(file.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

/// The certificate in a position file: nothing while its process lives, or if that has withdrawn it.
[[nodiscard]] inline std::optional<MemberPosition> read_certificate(const File& file) {
  struct stat status{};
  const bool is_final = ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && ::fstat(file.get(), &status) == 0;
  return is_final && status.st_nlink > 0 ? read_position(file) : std::nullopt;
}

/// A worker's own position file. It stays locked until the process ends, even after this object has gone. A worker that
/// cannot keep one trains all the same, and leaves no certificate.
class PositionFile {
 public:
  PositionFile(const std::string& folder, std::uint64_t id)
      : path_{text(folder, "/", kPositionFilePrefix, hex(id, 16))},
        id_{id},
        file_{::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)} {
    if (::flock(file_.get(), LOCK_EX) != 0) file_ = File{};
    static_cast<void>(record(0));  // an empty file is no certificate
  }

  PositionFile(const PositionFile&) = delete;
  PositionFile& operator=(const PositionFile&) = delete;
  ~PositionFile() { file_.release(); }

  /// Call it before acting on `generation`. There is no fsync: a host that crashes takes the agent with it. After a
  /// failure the worker must not act: that would make the old position false, and two groups could commit one step.
  [[nodiscard]] std::optional<Failure> record(std::uint32_t generation) {
    if (!file_ || write_position(file_, {id_, generation}) || withdraw()) return std::nullopt;
    return Failure{Failure::Kind::system, text("cannot update or remove ", path_in_quotes(path_), ": ",
                                               error_text(errno), ". Check that disk, or set TMPDIR.")};
  }

  /// Says whether no certificate can come of the file any more.
  bool withdraw() {
    if (file_ && ::unlink(path_.c_str()) != 0 && ::ftruncate(file_.get(), 0) != 0) return false;
    file_ = File{};
    return true;
  }

 private:
  std::string path_;
  std::uint64_t id_;
  File file_;
};

/// A reader of the log to which the agent appends the deaths of the job's members.
class DeathLog {
 public:
  explicit DeathLog(const std::string& folder)
      : file_{::open(text(folder, "/", kDeathLogName).c_str(), O_RDONLY | O_CLOEXEC)} {}

  [[nodiscard]] std::optional<MemberPosition> next() {
    const std::optional<MemberPosition> death = read_position(file_, count_);
    if (death) ++count_;
    return death;
  }

 private:
  File file_;
  std::size_t count_ = 0;
};

}  // namespace lockstep::detail

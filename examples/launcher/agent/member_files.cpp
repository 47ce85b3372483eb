#include "launcher/agent/member_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <system_error>
#include <utility>

namespace launcher {

using lockstep::detail::kDeathLogName;
using lockstep::detail::kPositionFilePrefix;
using lockstep::detail::read_certificate;
using lockstep::detail::read_position;
using lockstep::detail::write_position;

MemberFiles::MemberFiles(std::string folder)
    : folder_{std::move(folder)},
      log_{::open(text(folder_, "/", kDeathLogName).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)} {}

std::string MemberFiles::add_worker(std::size_t rank) {
  ranks_.insert(rank);
  std::error_code ignored;  // without its folder, a worker only does without certificates
  std::filesystem::create_directory(folder_of(rank), ignored);
  std::filesystem::create_symlink(text("../", kDeathLogName), text(folder_of(rank), "/", kDeathLogName), ignored);
  return folder_of(rank);
}

std::vector<Packet> MemberFiles::scan(TimePoint now) {
  if (now < next_scan_) return {};
  next_scan_ = now + kScanInterval;
  std::vector<Packet> packets;
  for (const std::size_t rank : ranks_) {
    std::error_code error;
    for (std::filesystem::directory_iterator at{folder_of(rank), error}, end; !error && at != end;
         at.increment(error)) {
      if (!at->path().filename().native().starts_with(kPositionFilePrefix)) continue;
      const File file{::open(at->path().c_str(), O_RDWR | O_CLOEXEC)};  // NFS locks only what is open for writing
      const auto position = read_position(file);
      if (!position) continue;
      if (found_.insert(position->id).second) packets.emplace_back(MemberFound{rank, position->id});
      if (const auto certificate = read_certificate(file); certificate && ::unlink(at->path().c_str()) == 0) {
        packets.emplace_back(MemberDied{*certificate});
      }
    }
  }
  return packets;
}

void MemberFiles::publish(MemberPosition death) {
  if (write_position(log_, death, logged_)) ++logged_;
}

}  // namespace launcher

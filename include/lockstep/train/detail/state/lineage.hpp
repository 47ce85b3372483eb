// What a state knows of the checkpoints that it comes from.
#pragma once

#include <cstdint>
#include <lockstep/base/file.hpp>
#include <map>
#include <memory>
#include <string>
#include <tuple>

namespace lockstep::detail {

/// Where a state was last restored from. All replicas have it, and it is part of a commit.
struct Lineage {
  std::uint64_t run = 0;     ///< The identity of the run; 0 if there is none yet.
  std::uint64_t newest = 0;  ///< The latest step of that run's checkpoints on any disk, at the time.
};

inline auto fields(Lineage& m) { return std::tie(m.run, m.newest); }

/// The checkpoints in one folder that a state has saved, or found when it was restored.
struct KnownFolder {
  struct Checkpoint {
    std::string checksum{};  ///< Of its header. Empty if that was not read, or could not be.
    bool is_damaged = false;
  };

  std::map<std::string, Checkpoint> checkpoints{};  ///< By file name.
  std::uint64_t run = 0;
  std::uint64_t restored = 0;          ///< The number of the one that was restored, from any disk.
  std::shared_ptr<const File> open{};  ///< The folder itself. While it is open, no other gets its inode.

  /// Null unless the file `name` with that checksum is known.
  [[nodiscard]] const Checkpoint* find(const std::string& name, const std::string& checksum) const {
    const auto found = checkpoints.find(name);
    return found != checkpoints.end() && found->second.checksum == checksum ? &found->second : nullptr;
  }
};

}  // namespace lockstep::detail

// The bodies of base/cores.hpp.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <lockstep/base/cores.hpp>
#include <sstream>
#include <string>

namespace lockstep::detail {

/// The limit that the cgroup in `folder` itself sets.
[[nodiscard]] inline CpuQuota quota_of_cgroup(const std::string& folder, bool is_version_2) {
  std::istringstream words{is_version_2 ? first_line_of((folder + "/cpu.max").c_str())
                                        : first_line_of((folder + "/cpu.cfs_quota_us").c_str()) + " " +
                                              first_line_of((folder + "/cpu.cfs_period_us").c_str())};
  std::int64_t time = 0;  // "max" or -1 for no limit
  std::int64_t period = 0;
  struct stat status{};
  if (!(words >> time >> period) || time <= 0 || period <= 0 || ::stat(folder.c_str(), &status) != 0) return {};
  const std::int64_t cores = std::min<std::int64_t>(((time - 1) / period) + 1, std::numeric_limits<int>::max());
  return {.cores = static_cast<int>(cores), .cgroup = status.st_ino};
}

[[nodiscard]] inline bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// This process's path in the hierarchy of version 2, or in that of version 1's cpu controller.
[[nodiscard]] inline std::string own_cgroup(const std::string& root, bool is_version_2) {
  std::ifstream file{root + "/proc/self/cgroup"};
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (is_version_2 ? id == "0" : lists_cpu(controllers)) return path;
  }
  return "";
}

CpuQuota cpu_quota(const std::string& root) {
  CpuQuota tightest;
  std::ifstream mounts{root + "/proc/self/mountinfo"};
  for (std::string line; std::getline(mounts, line);) {
    const bool is_version_2 = line.find(" - cgroup2 ") != std::string::npos;
    if (!is_version_2 &&
        (line.find(" - cgroup ") == std::string::npos || !lists_cpu(line.substr(line.rfind(' ') + 1)))) {
      continue;
    }
    std::string skipped;
    std::string mounted;  // a container's mount shows only its own part of the hierarchy
    std::string mount_point;
    std::istringstream{line} >> skipped >> skipped >> skipped >> mounted >> mount_point;
    if (mounted == "/") mounted.clear();
    std::string path = own_cgroup(root, is_version_2) + "/";
    path = path.starts_with(mounted + "/") ? path.substr(mounted.size()) : "/";
    const std::string top = root + mount_point;
    while (!path.empty()) {
      path.resize(path.rfind('/'));
      const CpuQuota quota = quota_of_cgroup(top + path, is_version_2);
      if (quota.cgroup != 0 && quota.cores <= tightest.cores) tightest = quota;  // a parent's is shared more widely
    }
  }
  return tightest;
}

}  // namespace lockstep::detail

// Whether a job has more replicas on a machine than can run at once.
#include <doctest/doctest.h>

#include <array>
#include <cstdint>
#include <lockstep/net/rendezvous.hpp>

namespace lockstep::detail {

TEST_CASE("workers in one cgroup share its quota") {
  const auto worker = [](std::uint64_t cgroup, int quota) {
    return WorkerInfo{.replicas = 2, .machine = 1, .cores = {0xff}, .quota_cores = quota, .quota_cgroup = cgroup};
  };
  CHECK(is_crowded(std::array{worker(7, 3), worker(7, 3)}, 1));
  CHECK_FALSE(is_crowded(std::array{worker(7, 4), worker(7, 4)}, 1));
  CHECK_FALSE(is_crowded(std::array{worker(7, 2), worker(8, 2)}, 1));
  CHECK_FALSE(is_crowded(std::array{worker(0, 0), worker(0, 0)}, 1));
}

}  // namespace lockstep::detail

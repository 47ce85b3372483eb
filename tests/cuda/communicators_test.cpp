// Only on the doubles: each group's communicator is made once, and ends with the strategy.
#include <doctest/doctest.h>

#include <lockstep/train/group.hpp>
#include <string>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "doubles/control.hpp"

namespace lockstep::test {

TEST_CASE("groups share scratch memory, reuse their communicators, and end them all in good order or by an abort") {
  for (const bool throws : {false, true}) {
    Process process{[throws] {
      const auto body = [throws](GpuReplica& replica) {
        auto values = allocate<int>(replica, 1);
        for (int turn = 0; turn < 3; ++turn) {
          auto [rows, columns] = mesh(replica, {{"rows", 2}, {"columns", 2}});
          rows.all_reduce(values);
          columns.all_reduce(values);
        }
        replica.synchronize();
        replica.barrier();
        std::size_t free = 0;
        std::size_t total = 0;
        must(cudaMemGetInfo(&free, &total));
        must(total - free < std::size_t{64} << 20U && doubles::counters().live_communicators == 12);
        replica.barrier();
        must(!throws || replica.rank() != 2, "on purpose");
        return "";
      };
      const std::string outcome =
          outcome_of([&] { return run_on_gpus({"mirror"}, {.replicas = 4, .log = ignore_log}, body); });
      must((outcome.find("on purpose") != std::string::npos) == throws, outcome);
      const doubles::Counters left = doubles::counters();
      return detail::text(left.clean_destroys, " destroyed, ", left.aborts, " aborted, ",
                          left.live_communicators + left.live_allocations + left.live_events + left.live_streams,
                          " left");
    }};
    CHECK(process.finish() == (throws ? "0 destroyed, 12 aborted, 0 left" : "12 destroyed, 0 aborted, 0 left"));
  }
}

}  // namespace lockstep::test

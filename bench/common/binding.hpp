// Pinning ranks to cores, as `mpirun --map-by core --bind-to core` does.
#pragma once

#include <vector>

namespace bench {

/// The physical cores in the affinity mask of the thread that constructs it. Construct it before any thread is bound,
/// because new threads inherit the mask.
class Cores {
 public:
  /// @throws std::system_error
  Cores();

  /// Pins the calling thread to core number `rank`, wrapping around after the last. @throws std::system_error
  void bind_this_thread(int rank) const;

 private:
  std::vector<std::vector<unsigned>> cores_;  // each as its hardware threads
};

}  // namespace bench

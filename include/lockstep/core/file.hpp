// An owned file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace lockstep::detail {

class File {
 public:
  /// Adopts `descriptor`; a negative one, as from a failed call, gives an empty `File`.
  explicit File(int descriptor = -1) noexcept : descriptor_{descriptor} {}
  File(File&& other) noexcept : descriptor_{std::exchange(other.descriptor_, -1)} {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] int get() const noexcept { return descriptor_; }
  /// Gives up the descriptor, which something else now owns.
  void release() noexcept { descriptor_ = -1; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

}  // namespace lockstep::detail

// libFuzzer's entry, compiled once for each target.
#include <cstddef>
#include <cstdint>

#include "fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): ASan's name; the linter lacks its header
extern "C" void __asan_handle_no_return();

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  lockstep::fuzz::LOCKSTEP_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  // After an exception, ASan reclaims only those abandoned frames that lie below the next call. The others would fill
  // its fake stack, which makes every call slow and hides uses after return. This has it reclaim from up here.
  __asan_handle_no_return();
  return 0;
}

// A fault planted behind many exceptions, to show that a fuzzer does not go blind in a long run.
#include <string_view>

#include "fuzz/targets.hpp"

namespace lockstep::fuzz {
namespace {

/// More than the 16,384 small frames that ASan's fake stack holds.
constexpr int kRefusals = 20'000;

struct Refusal {};

/// Leaves the address of a local in `kept`, and returns or throws.
void keep_local(const int*& kept, bool refuse) {
  const int local = 1;
  kept = &local;
  if (refuse) throw Refusal{};  // NOLINT(clang-analyzer-core.StackAddressEscape): the planted fault
}

/// Makes ASan's next frame lie far down the stack.
[[gnu::no_sanitize_address]] void call_from_depth(int depth) {
  const int* kept = nullptr;
  depth == 0 ? keep_local(kept, false) : call_from_depth(depth - 1);
}

}  // namespace

void planted(std::string_view /*input*/) {
  static int refusals = 0;
  const int* kept = nullptr;
  try {
    keep_local(kept, refusals < kRefusals);
    require(*kept != 1, "ASan stops a use after return");
  } catch (const Refusal&) {
    ++refusals;
    call_from_depth(50);
  }
}

}  // namespace lockstep::fuzz

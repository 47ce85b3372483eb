#include "common/measurement.hpp"

#include <algorithm>

#include "common/verification.hpp"

namespace bench {

Measurement measure(Contestant& contestant, const Reduction& reduction, std::span<std::byte> buffer,
                    const Repetitions& repetitions, int checks) {
  Measurement measurement{.reduction = reduction,
                          .ranks = contestant.size(),
                          .bytes = buffer.size(),
                          .timing = time_all_reduce(contestant, buffer, reduction.datatype, repetitions)};
  if (checks == 0) return measurement;

  std::uint64_t wrong = 0;
  for (int check = 0; check < checks; ++check) {
    // New values for each call, so that what an earlier one left in a staging buffer does not pass.
    const std::uint64_t seed = (buffer.size() << 16U) + static_cast<std::uint64_t>(check);
    const KnownAnswer answer{reduction, contestant.rank(), contestant.size(), seed};
    answer.write_input(buffer);
    contestant.all_reduce(buffer);
    wrong += answer.count_wrong(buffer);
  }
  // The total comes from the library under test, which must not be able to hide this rank's own count.
  measurement.wrong = std::max(wrong, contestant.total(wrong));
  return measurement;
}

}  // namespace bench

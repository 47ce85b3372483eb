#include "common/main_status.hpp"

#include <cerrno>
#include <cstdio>
#include <exception>
#include <system_error>

#include "common/flags.hpp"

namespace common {

int main_status(const char* name, const std::function<int()>& body) noexcept {
  const auto fail = [&](const std::exception& error, int status) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return status;
  };
  try {
    const int status = body();
    if (std::fflush(stdout) != 0) throw std::system_error{errno, std::generic_category(), "cannot write the result"};
    return status;
  } catch (const UsageError& error) {
    return fail(error, 2);
  } catch (const std::exception& error) {
    return fail(error, 1);
  }
}

}  // namespace common

// The one place where options and LOCKSTEP_* variables are read and checked.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/config.hpp>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

inline constexpr int kMaxLocalReplicas = 1024;
inline constexpr std::size_t kMinSegmentBytes = 64;
inline constexpr std::size_t kMaxSegmentBytes = std::size_t{1} << 20U;
inline constexpr int kMaxSockets = 16;
inline constexpr std::size_t kMaxSecretBytes = 4096;
inline constexpr std::uint64_t kMaxTimeoutSeconds = 365ULL * 24 * 3600;
inline constexpr std::chrono::milliseconds kLongestHeartbeat{250};

/// The default liveness limit of a job that cannot go on without a worker, and so gains nothing from giving up early.
inline constexpr std::chrono::seconds kPatientLiveness{60};

/// The default for the others.
inline constexpr std::chrono::seconds kQuickLiveness{10};

/// `LOCKSTEP_SECURITY`.
enum class SecurityLevel : std::uint8_t { encrypt, authenticate, none };

[[nodiscard]] constexpr std::string_view name_of(SecurityLevel level) {
  return name_among<SecurityLevel, 3>(level, {"encrypt", "authenticate", "none"});
}

/// `Options` with every value filled in and valid.
struct Settings {
  int replicas = 1;
  Transport transport = Transport::automatic;
  Duration join_timeout = std::chrono::seconds{300};
  Duration liveness_timeout = kQuickLiveness;
  Duration progress_timeout = std::chrono::seconds{1800};
  std::size_t segment_bytes = 0;  ///< Zero leaves the choice to each algorithm.
  Algorithm algorithm = Algorithm::automatic;
  int sockets = 0;  ///< Zero leaves the choice to the tuning.
  LogSink log{};
  std::vector<int> devices{};  ///< Empty, or one for each replica.
  GpuOptions gpu{};
  SecurityLevel security = SecurityLevel::encrypt;
  std::string secret{};  ///< Empty if it is not set, like the next three. The networking reads those.
  std::string secret_file{};
  std::string bind{};
  std::string advertise{};
  std::string trace{};  ///< Empty for none.
  bool summary = false;

  /// When a wait for a replica that is only late first warns.
  [[nodiscard]] Duration first_stall_warning() const { return std::min<Duration>(liveness_timeout, kQuickLiveness); }
};

/// A variable's text, without blanks or the quotes that `docker --env-file` keeps. Empty if it is not set.
[[nodiscard]] LOCKSTEP_DECL std::string read_variable(const Environment& environment, const char* name);

/// Reads "30", "0.5" or "30s".
[[nodiscard]] LOCKSTEP_DECL std::optional<double> parse_seconds(std::string_view value);

/// Empty unless `seconds` is from 1 ms to a year.
[[nodiscard]] LOCKSTEP_DECL std::optional<Duration> valid_timeout(double seconds);

/// The option, or else the variable, or else `fallback`. @throws ConfigError
[[nodiscard]] LOCKSTEP_DECL Duration resolve_timeout(const std::optional<std::chrono::duration<double>>& option,
                                                     std::string_view option_name, const Environment& environment,
                                                     const char* variable, Duration fallback);

/// The option, or else the variable; empty if neither is set. @throws ConfigError unless it is from 1 to `limit`.
[[nodiscard]] LOCKSTEP_DECL std::optional<int> resolve_count(std::optional<int> option, std::string_view option_name,
                                                             const Environment& environment, const char* variable,
                                                             int limit);

/// The option `status` is not among the `Settings`, because its lines also tell of a failure to resolve those.
[[nodiscard]] LOCKSTEP_DECL std::string resolve_path(const std::optional<std::string>& option, const char* variable,
                                                     const Environment& environment = process_environment);

/// Fills in what `options` leaves out. @throws ConfigError naming the option or variable that is not valid.
[[nodiscard]] LOCKSTEP_DECL Settings resolve(const Options& options, int default_replicas,
                                             const Environment& environment = process_environment);

/// `settings`, which were resolved from `options`, with `kPatientLiveness` as the default liveness limit.
[[nodiscard]] LOCKSTEP_DECL Settings with_patient_liveness(Settings settings, const Options& options,
                                                           const Environment& environment = process_environment);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/settings.ipp>
#endif

// The one place where options and LOCKSTEP_* variables are read and checked.
#pragma once

#include <bit>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/text.hpp>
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

/// `Options` with every value filled in and valid.
struct Settings {
  int replicas = 1;
  Transport transport = Transport::automatic;
  Duration join_timeout = std::chrono::seconds{300};
  Duration liveness_timeout = std::chrono::seconds{10};
  Duration progress_timeout = std::chrono::seconds{1800};
  std::size_t segment_bytes = 0;  ///< Zero leaves the choice to each algorithm.
  Algorithm algorithm = Algorithm::automatic;
  int sockets = 0;  ///< Zero leaves the choice to the tuning.
  LogSink log{};
  std::vector<int> devices{};  ///< Empty, or one for each replica.
  GpuOptions gpu{};
  std::string secret{};  ///< Empty for none, like the next two. The networking reads those as addresses.
  std::string bind{};
  std::string advertise{};
  std::string trace{};  ///< Empty for none.
  bool summary = false;
};

/// A variable's text, without blanks or the quotes that `docker --env-file` keeps. Empty if it is not set.
[[nodiscard, gnu::cold]] inline std::string read_variable(const Environment& environment, const char* name) {
  const std::string raw = environment(name).value_or("");
  std::string_view value = trimmed(raw);
  if (value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\'')) {
    value = trimmed(value.substr(1, value.size() - 2));
  }
  return std::string{value};
}

/// Reads "30", "0.5" or "30s". By hand, because `strtod` follows the locale and libc++ has no floating `from_chars`.
[[nodiscard]] inline std::optional<double> parse_seconds(std::string_view value) {
  if (value.ends_with('s') || value.ends_with('S')) value = trimmed(value.substr(0, value.size() - 1));
  std::string digits{value};
  double unit = 1;
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    if (digits.size() > point + 9) return std::nullopt;
    for (std::size_t place = point; place < digits.size(); ++place) unit *= 10;
  }
  std::uint64_t number = 0;
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  if (error != std::errc{} || end != last) return std::nullopt;
  return static_cast<double>(number) / unit;
}

[[nodiscard]] inline std::optional<Duration> valid_timeout(double seconds) {
  // Positive doubles are ordered as their bits are, and this way -ffast-math cannot let a NaN through.
  const auto bits = std::bit_cast<std::uint64_t>(seconds);
  if (bits < std::bit_cast<std::uint64_t>(0.000999) ||
      bits > std::bit_cast<std::uint64_t>(static_cast<double>(kMaxTimeoutSeconds))) {
    return std::nullopt;
  }
  return std::chrono::round<Duration>(std::chrono::duration<double>{seconds});
}

[[nodiscard, gnu::cold]] inline Duration resolve_timeout(const std::optional<std::chrono::duration<double>>& option,
                                                         std::string_view option_name, const Environment& environment,
                                                         const char* variable, Duration fallback) {
  const std::string range = text("from 0.001 to ", kMaxTimeoutSeconds, " (a year)");
  if (option) {
    if (const auto timeout = valid_timeout(option->count())) return *timeout;
    throw ConfigError{text("the option ", option_name, " must be a time in seconds ", range)};
  }
  const std::string value = read_variable(environment, variable);
  if (value.empty()) return fallback;
  if (const auto timeout = valid_timeout(parse_seconds(value).value_or(0))) return *timeout;
  throw ConfigError{
      text(variable, " is ", in_quotes(value), ", but must be a number of seconds ", range, ", such as 30 or 0.5")};
}

[[nodiscard, gnu::cold]] inline Transport transport_from(const Environment& environment) {
  const std::string value = read_variable(environment, "LOCKSTEP_TRANSPORT");
  if (value.empty() || lowered(value) == "auto") return Transport::automatic;
  if (lowered(value) == "tcp") return Transport::tcp;
  throw ConfigError{text("LOCKSTEP_TRANSPORT is ", in_quotes(value), ", but must be auto or tcp")};
}

[[nodiscard, gnu::cold]] inline Algorithm algorithm_from(const Environment& environment) {
  const std::string value = read_variable(environment, "LOCKSTEP_ALGORITHM");
  std::string name = lowered(value);
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  if (name.empty() || name == "auto" || name == "automatic") return Algorithm::automatic;
  if (name == "oneshot") return Algorithm::one_shot;
  if (name == "twoshot") return Algorithm::two_shot;
  if (name == "logarithmic") return Algorithm::logarithmic;
  if (name == "star") return Algorithm::star;
  throw ConfigError{
      text("LOCKSTEP_ALGORITHM is ", in_quotes(value), ", but must be auto, one_shot, two_shot, logarithmic or star")};
}

[[nodiscard, gnu::cold]] inline int resolve_sockets(std::optional<int> option, const Environment& environment) {
  const std::string value = option ? text(*option) : read_variable(environment, "LOCKSTEP_SOCKETS");
  if (value.empty()) return 0;
  int count = 0;
  const char* const last = value.data() + value.size();
  if (std::from_chars(value.data(), last, count).ptr == last && count >= 1 && count <= kMaxSockets) return count;
  throw ConfigError{text("LOCKSTEP_SOCKETS (the option sockets) is ", in_quotes(value),
                         ", but must be a whole number from 1 to ", kMaxSockets)};
}

[[nodiscard, gnu::cold]] inline bool summary_from(const Environment& environment) {
  const std::string value = read_variable(environment, "LOCKSTEP_SUMMARY");
  const std::string lower = lowered(value);
  for (const std::string_view word : {"", "0", "false", "no", "off"}) {
    if (lower == word) return false;
  }
  for (const std::string_view word : {"1", "true", "yes", "on"}) {
    if (lower == word) return true;
  }
  throw ConfigError{"LOCKSTEP_SUMMARY is " + in_quotes(value) + ", but must be 1 or 0"};
}

/// The option `status` is not among the `Settings`, because its lines also tell of a failure to resolve those.
[[nodiscard, gnu::cold]] inline std::string resolve_path(const std::optional<std::string>& option, const char* variable,
                                                         const Environment& environment = process_environment) {
  std::string path = option ? *option : read_variable(environment, variable);
  if (path.find('\0') == std::string::npos) return path;
  throw ConfigError{"the path " + path_in_quotes(path) + " holds a zero byte"};
}

/// Fills in what `options` leaves out. @throws ConfigError naming the option or variable that is not valid.
[[nodiscard, gnu::cold]] inline Settings resolve(const Options& options, int default_replicas,
                                                 const Environment& environment = process_environment) {
  Settings settings;
  const auto listed = static_cast<int>(options.devices.size());
  settings.replicas = options.replicas.value_or(listed == 0 ? default_replicas : listed);
  if (listed != 0 && listed != settings.replicas) {
    throw ConfigError{text("the option replicas is ", settings.replicas, ", but the option devices lists ", listed,
                           "; leave out one of the two")};
  }
  if (settings.replicas < 1 || settings.replicas > kMaxLocalReplicas) {
    throw ConfigError{
        text("the option replicas is ", settings.replicas, ", but a worker holds 1 to ", kMaxLocalReplicas)};
  }
  if (options.segment_bytes) {
    settings.segment_bytes = *options.segment_bytes;
    if (settings.segment_bytes < kMinSegmentBytes || settings.segment_bytes > kMaxSegmentBytes) {
      throw ConfigError{text("the option segment_bytes is ", settings.segment_bytes, ", but must be from ",
                             kMinSegmentBytes, " to ", kMaxSegmentBytes)};
    }
  }
  settings.transport = options.transport ? *options.transport : transport_from(environment);
  settings.algorithm = options.algorithm ? *options.algorithm : algorithm_from(environment);
  settings.sockets = resolve_sockets(options.sockets, environment);
  settings.join_timeout = resolve_timeout(options.join_timeout, "join_timeout", environment, "LOCKSTEP_JOIN_TIMEOUT",
                                          settings.join_timeout);
  settings.liveness_timeout = resolve_timeout(options.liveness_timeout, "liveness_timeout", environment,
                                              "LOCKSTEP_LIVENESS_TIMEOUT", settings.liveness_timeout);
  settings.progress_timeout = resolve_timeout(options.progress_timeout, "progress_timeout", environment,
                                              "LOCKSTEP_PROGRESS_TIMEOUT", settings.progress_timeout);
  settings.secret = options.secret.value_or(read_variable(environment, "LOCKSTEP_SECRET"));
  if (settings.secret.size() > kMaxSecretBytes) {
    throw ConfigError{text("LOCKSTEP_SECRET (the option secret) has ", settings.secret.size(), " bytes, but may have ",
                           kMaxSecretBytes, " at most")};
  }
  settings.bind = options.bind.value_or(read_variable(environment, "LOCKSTEP_BIND"));
  settings.advertise = options.advertise.value_or(read_variable(environment, "LOCKSTEP_ADVERTISE"));
  settings.trace = resolve_path(options.trace, "LOCKSTEP_TRACE", environment);
  settings.summary = options.summary ? *options.summary : summary_from(environment);
  settings.log = options.log;
  settings.devices = options.devices;
  settings.gpu = options.gpu;
  return settings;
}

}  // namespace lockstep::detail

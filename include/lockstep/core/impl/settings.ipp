// The bodies of core/detail/settings.hpp.
#pragma once

#include <bit>
#include <lockstep/base/numbers.hpp>
#include <lockstep/core/detail/settings.hpp>

namespace lockstep::detail {

[[gnu::cold]] std::string read_variable(const Environment& environment, const char* name) {
  return std::string{unquoted(environment(name).value_or(""))};
}

// By hand, because `strtod` follows the locale and libc++ has no floating `from_chars`.
std::optional<double> parse_seconds(std::string_view value) {
  if (value.ends_with('s') || value.ends_with('S')) value = trimmed(value.substr(0, value.size() - 1));
  std::string digits{value};
  double unit = 1;
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    if (digits.size() > point + 9) return std::nullopt;
    for (std::size_t place = point; place < digits.size(); ++place) unit *= 10;
  }
  const auto number = parse_decimal<std::uint64_t>(digits);
  return number ? std::optional{static_cast<double>(*number) / unit} : std::nullopt;
}

std::optional<Duration> valid_timeout(double seconds) {
  // Positive doubles are ordered as their bits are, and this way -ffast-math cannot let a NaN through.
  const auto bits = std::bit_cast<std::uint64_t>(seconds);
  if (bits < std::bit_cast<std::uint64_t>(0.000999) ||
      bits > std::bit_cast<std::uint64_t>(static_cast<double>(kMaxTimeoutSeconds))) {
    return std::nullopt;
  }
  return std::chrono::round<Duration>(std::chrono::duration<double>{seconds});
}

[[gnu::cold]] Duration resolve_timeout(const std::optional<std::chrono::duration<double>>& option,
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

[[gnu::cold]] std::optional<int> resolve_count(std::optional<int> option, std::string_view option_name,
                                               const Environment& environment, const char* variable, int limit) {
  const std::string value = option ? text(*option) : read_variable(environment, variable);
  if (value.empty()) return std::nullopt;
  const std::int64_t count = parse_whole_number(value).value_or(0);
  if (count >= 1 && count <= limit) return static_cast<int>(count);
  throw ConfigError{text(variable, " (the option ", option_name, ") is ", in_quotes(value),
                         ", but must be a whole number from 1 to ", limit)};
}

[[nodiscard, gnu::cold]] inline SecurityLevel security_from(const Environment& environment) {
  const std::string value = read_variable(environment, "LOCKSTEP_SECURITY");
  if (value.empty()) return SecurityLevel::encrypt;
  for (const SecurityLevel level : {SecurityLevel::encrypt, SecurityLevel::authenticate, SecurityLevel::none}) {
    if (lowered(value) == name_of(level)) return level;
  }
  throw ConfigError{text("LOCKSTEP_SECURITY is ", in_quotes(value), ", but must be encrypt, authenticate or none")};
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

[[gnu::cold]] std::string resolve_path(const std::optional<std::string>& option, const char* variable,
                                       const Environment& environment) {
  std::string path = option ? *option : read_variable(environment, variable);
  if (path.find('\0') == std::string::npos) return path;
  throw ConfigError{"the path " + path_in_quotes(path) + " holds a zero byte"};
}

[[gnu::cold]] Settings resolve(const Options& options, int default_replicas, const Environment& environment) {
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
  settings.sockets =
      resolve_count(options.sockets, "sockets", environment, "LOCKSTEP_SOCKETS", kMaxSockets).value_or(0);
  settings.join_timeout = resolve_timeout(options.join_timeout, "join_timeout", environment, "LOCKSTEP_JOIN_TIMEOUT",
                                          settings.join_timeout);
  settings.liveness_timeout = resolve_timeout(options.liveness_timeout, "liveness_timeout", environment,
                                              "LOCKSTEP_LIVENESS_TIMEOUT", settings.liveness_timeout);
  settings.progress_timeout = resolve_timeout(options.progress_timeout, "progress_timeout", environment,
                                              "LOCKSTEP_PROGRESS_TIMEOUT", settings.progress_timeout);
  settings.secret = options.secret.value_or("");
  if (settings.secret.empty()) settings.secret = read_variable(environment, "LOCKSTEP_SECRET");
  if (settings.secret.size() > kMaxSecretBytes) {
    throw ConfigError{text("LOCKSTEP_SECRET (the option secret) has ", settings.secret.size(), " bytes, but may have ",
                           kMaxSecretBytes, " at most")};
  }
  settings.secret_file = resolve_path({}, "LOCKSTEP_SECRET_FILE", environment);
  settings.security = security_from(environment);
  settings.bind = options.bind.value_or(read_variable(environment, "LOCKSTEP_BIND"));
  settings.advertise = options.advertise.value_or(read_variable(environment, "LOCKSTEP_ADVERTISE"));
  settings.trace = resolve_path(options.trace, "LOCKSTEP_TRACE", environment);
  settings.summary = options.summary ? *options.summary : summary_from(environment);
  settings.log = options.log;
  settings.devices = options.devices;
  settings.gpu = options.gpu;
  return settings;
}

Settings with_patient_liveness(Settings settings, const Options& options, const Environment& environment) {
  settings.liveness_timeout = resolve_timeout(options.liveness_timeout, "liveness_timeout", environment,
                                              "LOCKSTEP_LIVENESS_TIMEOUT", kPatientLiveness);
  return settings;
}

}  // namespace lockstep::detail

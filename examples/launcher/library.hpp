// The names that the launcher takes from the library: text, time, files, addresses and errors.
#pragma once

#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/role.hpp>
#include <lockstep/core/error.hpp>

namespace launcher {

using lockstep::Address;
using lockstep::ConfigError;
using lockstep::Error;
using lockstep::Role;
using lockstep::detail::cause_of;
using lockstep::detail::Clock;
using lockstep::detail::counted;
using lockstep::detail::Deadline;
using lockstep::detail::Duration;
using lockstep::detail::Environment;
using lockstep::detail::error_text;
using lockstep::detail::File;
using lockstep::detail::hex;
using lockstep::detail::in_quotes;
using lockstep::detail::is_host_name;
using lockstep::detail::is_loopback_name;
using lockstep::detail::kMaxHostBytes;
using lockstep::detail::looks_like_ipv6;
using lockstep::detail::lowered;
using lockstep::detail::parse_decimal;
using lockstep::detail::parse_whole_number;
using lockstep::detail::path_in_quotes;
using lockstep::detail::process_environment;
using lockstep::detail::shell_word;
using lockstep::detail::text;
using lockstep::detail::TimePoint;
using lockstep::detail::trimmed;

}  // namespace launcher

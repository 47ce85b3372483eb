#include "launcher/options/command_line.hpp"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <lockstep/cluster/detail/allocations.hpp>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <lockstep/cluster/detail/files.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/slurm_lists.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <lockstep/cluster/detail/variables.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/variable_names.hpp>
#include <map>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "launcher/library.hpp"
#include "launcher/options/host_list.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::check_variable_names;
using lockstep::detail::expand_node_list;
using lockstep::detail::find_allocation;
using lockstep::detail::kAgentFolderVariable;
using lockstep::detail::kMaxWorkers;
using lockstep::detail::kPatientLiveness;
using lockstep::detail::kQuickLiveness;
using lockstep::detail::machine_files;
using lockstep::detail::parse_partial_address;
using lockstep::detail::parse_seconds;
using lockstep::detail::resolve_timeout;
using lockstep::detail::Roster;
using lockstep::detail::roster_from_sources;
using lockstep::detail::Settings;
using lockstep::detail::valid_timeout;
using lockstep::detail::Variables;

namespace {

/// The bytes of "25M" or "7B" float32 parameters, or of "100 MB".
[[nodiscard]] double parse_model_size(std::string_view raw) {
  const std::map<std::string, double> units{{"", 4},         {"k", 4e3},      {"m", 4e6},     {"b", 4e9},  {"g", 4e9},
                                            {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},    {"e6", 4e6}, {"e9", 4e9},
                                            {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  const std::string_view whole = trimmed(raw);
  const std::size_t end = std::min(whole.find_first_not_of("0123456789."), whole.size());
  const auto unit = units.find(lowered(trimmed(whole.substr(end))));
  const double bytes = unit == units.end() ? 0 : parse_seconds(whole.substr(0, end)).value_or(0) * unit->second;
  if (bytes >= 1 && bytes <= 1e15) return bytes;
  throw ConfigError{text("--model-size is ", in_quotes(raw),
                         ", but must be a number of parameters, such as 25M or 1.5B, or of bytes, such as 100MB")};
}

/// The words of a command. Blanks stay inside '...' and "...", as with rsync's -e; nothing is expanded.
[[nodiscard]] std::vector<std::string> parse_ssh_command(std::string_view raw) {
  std::vector<std::string> words;
  char quote = 0;
  for (bool is_in_word = false; const char letter : raw) {
    const bool is_gap = quote == 0 && (letter == ' ' || letter == '\t');
    if (!std::exchange(is_in_word, !is_gap) && !is_gap) words.emplace_back();
    if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else if (!is_gap) {
      words.back() += letter;
    }
  }
  if (quote != 0) throw ConfigError{text("--ssh has a ", std::string(1, quote), " that is not closed")};
  if (words.empty()) throw ConfigError{"--ssh is empty"};
  return words;
}

/// The hosts that a cluster's variables list, with their ports where they give them. None if there is no cluster.
[[nodiscard]] std::vector<Host> hosts_of_cluster(const Variables& variables, std::string& source) {
  std::vector<Address> addresses;
  if (variables.has("SLURM_JOB_NODELIST") && !variables.has_any({"TF_CONFIG", "CLUSTER_SPEC"})) {
    source = "SLURM_JOB_NODELIST";  // also in a batch script, which is not a worker of any cluster
    for (const std::string& node : expand_node_list(variables.get("SLURM_JOB_NODELIST"), source)) {
      addresses.push_back({node, 0});
    }
  } else if (const auto allocation = find_allocation(variables, machine_files);
             allocation && !variables.has_any({"TF_CONFIG", "CLUSTER_SPEC"})) {
    source = allocation->variable;
    if (allocation->hosts.empty()) throw ConfigError{source + " counts this job's hosts, but names none; pass -H"};
    for (const std::string& host : allocation->hosts)
      addresses.push_back({parse_partial_address(host, source).host, 0});
  } else if (const Roster roster = roster_from_sources(variables.environment(), machine_files);
             !roster.addresses.empty()) {
    source = roster.source;
    addresses = roster.addresses;
    // Where only the chief is listed, this machine is the one other host that is known.
    if (Address& own = addresses.at(roster.role == Role::worker ? static_cast<std::size_t>(roster.rank) : 0);
        own.host.empty()) {
      own.host = "localhost";
    }
  }
  std::vector<Host> hosts;
  for (const Address& address : addresses) {
    if (!address.host.empty()) add_host(hosts, {.name = address.host, .ports = {address.port}});
  }
  return hosts;
}

/// The parser of the flags, on top of getopt.
class CommandLine {
 public:
  [[nodiscard]] static LaunchOptions parse(std::vector<std::string> arguments, VariableMap variables) {
    CommandLine line{std::move(variables)};
    arguments.insert(arguments.begin(), "lockstep-run");
    line.read_flags(std::move(arguments));
    const bool is_doctor = !line.options_.command.empty() && line.options_.command.front() == "doctor";
    if (is_doctor) line.read_flags(line.options_.command);
    if (line.wants_help_) return {.task = LaunchOptions::Task::help};
    if (is_doctor && line.options_.task == LaunchOptions::Task::dry_run) throw ConfigError{"doctor has no --dry-run"};
    if (is_doctor) line.options_.task = LaunchOptions::Task::doctor;
    line.finish();
    if (const std::size_t times = line.options_.step_seconds.size(); times > 1 && times != line.options_.hosts.size()) {
      throw ConfigError{text("--step-time has ", times, " times for ", counted(line.options_.hosts.size(), "host"),
                             "; give one, or one for each, with a point and no comma in a number")};
    }
    return std::move(line.options_);
  }

 private:
  explicit CommandLine(VariableMap variables) : variables_{std::move(variables)} {}

  /// Everything from the program's name on is the program's.
  void read_flags(std::vector<std::string> arguments) {
    static constexpr std::array<option, 25> flags{
        {{"np", 1, nullptr, 'n'},           {"num-proc", 1, nullptr, 'n'},
         {"ps", 1, nullptr, 'P'},           {"evaluator", 0, nullptr, 'E'},
         {"host", 1, nullptr, 'H'},         {"hosts", 1, nullptr, 'H'},
         {"hostfile", 1, nullptr, 'f'},     {"machinefile", 1, nullptr, 'f'},
         {"copy", 0, nullptr, 'c'},         {"dry-run", 0, nullptr, 'd'},
         {"watch", 0, nullptr, 'w'},        {"output-dir", 1, nullptr, 'o'},
         {"max-restarts", 1, nullptr, 'r'}, {"min-workers", 1, nullptr, 'e'},
         {"grace", 1, nullptr, 'g'},        {"port", 1, nullptr, 'p'},
         {"ssh", 1, nullptr, 's'},          {"connect-timeout", 1, nullptr, 't'},
         {"model-size", 1, nullptr, 'm'},   {"help", 0, nullptr, 'h'},
         {"grace-period", 1, nullptr, 'g'}, {"allow-different-programs", 0, nullptr, 'D'},
         {"independent", 0, nullptr, 'I'},  {"step-time", 1, nullptr, 'T'}}};
    const std::vector<char*> pointers = pointers_to(arguments);
    const auto count = static_cast<int>(arguments.size());
    optind = 0;
    for (std::size_t at = 1;; at = static_cast<std::size_t>(optind)) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet
      const int flag = ::getopt_long_only(count, pointers.data(), "+:n:H:x:h", flags.data(), nullptr);
      if (flag == -1) break;
      if (flag == ':') throw ConfigError{text(arguments[at], " needs a value")};
      if (flag == '?' || is_abbreviation(arguments[at], flags)) {
        throw ConfigError{text("there is no option ", in_quotes(arguments[at]), "; see lockstep-run --help")};
      }
      take(flag, optarg == nullptr ? "" : optarg);
    }
    options_.command.assign(arguments.begin() + optind, arguments.end());
  }

  /// getopt takes any start of a name. But other launchers' flags would pass for ours: horovodrun's -p, ssh's port, for
  /// --port, and mpirun's -d for --dry-run.
  [[nodiscard]] static bool is_abbreviation(std::string_view argument, std::span<const option> flags) {
    argument = argument.substr(0, argument.find('='));
    argument.remove_prefix(argument.starts_with("--") ? 2 : 1);
    bool starts_one = false;
    for (const option& flag : flags.first(flags.size() - 1)) {
      if (argument == flag.name) return false;
      starts_one |= std::string_view{flag.name}.starts_with(argument);
    }
    return starts_one && argument != "n" && argument != "h";
  }

  void take(int flag, const std::string& value) {
    has_host_flag_ |= flag == 'H' || flag == 'f';
    switch (flag) {
      case 'n':
        counts_.workers = number("-n", value, 1, kMaxWorkers);
        break;
      case 'P':
        counts_.servers = number("--ps", value, 0, kMaxSlots);
        break;
      case 'E':
        counts_.has_evaluator = true;
        break;
      case 'H':
        add_host_list(hosts_, value, "-H");
        break;
      case 'f':
        read_host_file(value);
        break;
      case 'x':
        forward(value);
        break;
      case 'c':
        options_.copies = true;
        break;
      case 'D':
        options_.allows_different_programs = true;
        break;
      case 'I':
        options_.are_independent = true;
        break;
      case 'd':
        options_.task = LaunchOptions::Task::dry_run;
        break;
      case 'w':
        options_.watches = true;
        break;
      case 'o':
        if (value.empty()) throw ConfigError{"--output-dir is empty"};
        options_.output_folder = value;
        break;
      case 'r':
        options_.max_restarts = number("--max-restarts", value, 0, 1'000'000);
        break;
      case 'e':
        options_.min_workers = number("--min-workers", value, 1, kMaxWorkers);
        break;
      case 'g':
        options_.grace = parse_seconds(value) == 0.0 ? Duration{} : seconds("--grace", value);
        break;
      case 'p':
        first_port_ = number("--port", value, 1, UINT16_MAX);
        break;
      case 's':
        options_.ssh = parse_ssh_command(value);
        break;
      case 't':
        options_.connect_timeout = seconds("--connect-timeout", value);
        break;
      case 'm':
        options_.model_bytes = parse_model_size(value);
        break;
      case 'T':
        options_.step_seconds = step_times(value);
        break;
      default:
        wants_help_ = true;
    }
  }

  [[nodiscard]] static int number(std::string_view flag, const std::string& value, int least, int most) {
    const auto parsed = parse_whole_number(value);
    if (parsed && *parsed >= least && *parsed <= most) return static_cast<int>(*parsed);
    throw ConfigError{text(flag, " is ", in_quotes(value), ", but must be a whole number from ", least, " to ", most)};
  }

  [[nodiscard]] static Duration seconds(std::string_view flag, const std::string& value) {
    if (const auto time = valid_timeout(parse_seconds(trimmed(value)).value_or(0))) return *time;
    throw ConfigError{text(flag, " is ", in_quotes(value), ", but must be a number of seconds, such as 30 or 0.5")};
  }

  [[nodiscard]] static std::vector<double> step_times(const std::string& list) {
    std::vector<double> times;
    for (std::size_t begin = 0; begin <= list.size();) {
      const std::string one = list.substr(begin, list.find(',', begin) - begin);
      times.push_back(std::chrono::duration<double>{seconds("--step-time", one)}.count());
      begin += one.size() + 1;
    }
    return times;
  }

  void read_host_file(const std::string& path) {
    const std::string origin = "the host file " + path_in_quotes(path);
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
      throw ConfigError{origin + " is a folder"};
    std::optional<std::string> contents = machine_files(path);
    if (!contents) throw ConfigError{text("cannot read ", origin, ": ", error_text(errno))};
    add_host_file(hosts_, *std::move(contents), origin);
  }

  void forward(const std::string& both) {
    const std::size_t equals = both.find('=');
    const std::string name = both.substr(0, equals);
    if (!is_host_name(name) || name.find_first_of(".-") != std::string::npos) {
      throw ConfigError{text("-x takes a variable's name, or NAME=VALUE, but got ", in_quotes(name))};
    }
    if (name == kSecretFileVariable)
      throw ConfigError{text("-x cannot give ", name, ", since lockstep-run makes a fresh secret for each job")};
    if (is_per_worker(name)) throw ConfigError{text("-x cannot give ", name, ", which lockstep-run sets itself")};
    if (equals == std::string::npos && !variables_.contains(name)) {
      throw ConfigError{text("-x names ", name, ", which is not set here; export it, or write -x ", name, "=VALUE")};
    }
    options_.forwarded[name] = equals == std::string::npos ? variables_[name] : both.substr(equals + 1);
  }

  [[nodiscard]] static bool is_per_worker(const std::string& name) {
    constexpr std::array<std::string_view, 12> names{
        "LOCKSTEP_RANK",   "LOCKSTEP_WORLD_SIZE", "LOCKSTEP_CHIEF",     "LOCKSTEP_LOCAL_RANK", "LOCKSTEP_JOB",
        "TF_CONFIG",       "LOCKSTEP_BIND",       "LOCKSTEP_ADVERTISE", "LOCKSTEP_STATUS",     "LOCKSTEP_RESTART_COUNT",
        "LOCKSTEP_SECRET", kAgentFolderVariable};
    return std::ranges::count(names, name) > 0;
  }

  [[nodiscard]] static Environment environment_of(const VariableMap& variables) {
    return [&variables](const char* name) {
      return variables.contains(name) ? std::optional{variables.at(name)} : std::nullopt;
    };
  }

  /// A shorter one than 2 s would take a busy host for a lost one.
  [[nodiscard]] Duration timeout(const char* variable, Duration fallback) const {
    return std::max<Duration>(resolve_timeout({}, "", environment_of(options_.forwarded), variable, fallback),
                              std::chrono::seconds{2});
  }

  void finish() {
    const bool is_doctor = options_.task == LaunchOptions::Task::doctor;
    if (options_.command.empty() && (!is_doctor || options_.copies)) {
      throw ConfigError{"name a program to run, as in: lockstep-run -n 2 ./trainer; see lockstep-run --help"};
    }
    if (has_host_flag_ && hosts_.empty()) throw ConfigError{"the list of hosts is empty"};
    for (const auto& [name, value] : variables_) {
      if (name.starts_with("LOCKSTEP_") && !is_per_worker(name)) options_.forwarded.emplace(name, value);
    }
    options_.forwarded.erase(kSecretFileVariable);
    std::vector<std::string> names;
    for (const VariableMap* variables : {&variables_, &options_.forwarded}) {
      for (const auto& [name, value] : *variables) {
        if (!trimmed(value).empty()) names.push_back(name);
      }
    }
    check_variable_names(names);  // the workers give the warnings
    options_.liveness_timeout =
        timeout("LOCKSTEP_LIVENESS_TIMEOUT", options_.min_workers > 0 ? kQuickLiveness : kPatientLiveness);
    options_.join_timeout = timeout("LOCKSTEP_JOIN_TIMEOUT", Settings{}.join_timeout);
    if (is_doctor && !has_host_flag_) {
      options_.hosts =
          with_local_marked(hosts_of_cluster(Variables{environment_of(variables_)}, options_.hosts_source));
      if (!options_.hosts.empty()) return;
    }
    if (hosts_.empty()) hosts_.push_back({.name = "localhost"});
    options_.hosts = place_tasks(with_local_marked(hosts_), counts_, first_port_);
    if (std::cmp_greater(options_.min_workers, options_.count(Role::worker))) {
      throw ConfigError{text("--min-workers is ", options_.min_workers, ", but the job has only ",
                             counted(options_.count(Role::worker), "worker"), "; raise -n, or add hosts")};
    }
    if (options_.min_workers > 0) options_.forwarded.erase("LOCKSTEP_MIN_WORKERS");
  }

  VariableMap variables_;
  LaunchOptions options_;
  std::vector<Host> hosts_;
  bool has_host_flag_ = false;
  bool wants_help_ = false;
  TaskCounts counts_;
  int first_port_ = 0;
};

}  // namespace

LaunchOptions parse_command_line(std::vector<std::string> arguments, VariableMap variables) {
  return CommandLine::parse(std::move(arguments), std::move(variables));
}

}  // namespace launcher

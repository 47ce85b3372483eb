#include "launcher/doctor/doctor.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/agent/probe.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/console/lines.hpp"
#include "launcher/doctor/estimate.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/remote/agents.hpp"
#include "launcher/remote/host_link.hpp"
#include "launcher/remote/routes.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {
namespace {

/// Prints "key=value" lines on a host, and on the program in $1, which it does not run. What may hang comes last.
constexpr std::string_view kDiagnosticScript = R"sh(
export LC_ALL=C
echo "system=$( (. /etc/os-release && echo "$PRETTY_NAME, ") 2>/dev/null)$(uname -srm), $(getconf GNU_LIBC_VERSION 2>/dev/null || echo 'no glibc'), $(unset OMP_NUM_THREADS; nproc) cores"
if [ -n "$1" ]; then
  ldd "$1" 2>&1 | sed -n -e 's/^[[:space:]]*\(.*\) => not found$/missing=\1/p' -e 's/.*version .\([A-Z_]*[0-9.]*\). not found.*/missing=\1/p'
  nccl=$(ldd "$1" 2>/dev/null | sed -n 's/.*libnccl.so.2 => \(\/[^ ]*\).*/\1/p')
fi
[ -n "$nccl" ] || nccl=$(PATH=$PATH:/sbin ldconfig -p 2>/dev/null | sed -n 's/.*libnccl.so.2 .*=> //p' | head -n 1)
[ -z "$nccl" ] || readlink -f "$nccl" | sed -e 's/.*libnccl.so./nccl=/' -e "s/=2$/=2.x, of $(wc -c <"$nccl") bytes/"
if command -v nvidia-smi >/dev/null; then
  if gpus=$(nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader 2>&1); then key=gpu; else key=driver; fi
  printf '%s\n' "$gpus" | sed -n "s/^./$key=&/p"
fi
echo done=yes
)sh";

/// One run of the checks: links first, then hosts.
class Doctor {
 public:
  Doctor(const LaunchOptions& options, Console& console)
      : options_{&options}, console_{&console}, uploads_{open_uploads(options)}, agents_{options, uploads_, console} {}

  [[nodiscard]] int run() {
    try {
      print(text("Checking ", counted(agents_.size(), "host"), options_->hosts_source.empty() ? "" : " from ",
                 options_->hosts_source));
      agents_.await_ready(false);
      for (std::size_t host = 0; host < agents_.size(); ++host) {
        if (agents_.is_ready(host)) ready_.push_back(host);
      }
      if (ready_.size() > 1) check_links();
      if (estimate_ && options_->step_seconds.size() < 2) time_processors();
      examine_hosts();  // last, since starting anything closes the ports
      conclude();
    } catch (const Interrupted&) {
      agents_.disconnect();
      return 128 + console_->interruption();
    }
    agents_.disconnect();
    return problems_.empty() ? 0 : 1;
  }

 private:
  using Pair = std::pair<std::size_t, std::size_t>;
  using Findings = std::map<std::string, std::string>;
  /// With more, each is measured only to the next, since pairs take turns.
  static constexpr std::size_t kMaxHostsPaired = 8;

  void print(const std::string& line) { console_->print(STDOUT_FILENO, sanitized(line) + "\n"); }
  [[nodiscard]] const std::string& name(std::size_t host) const { return agents_.host(host).name; }

  /// Measures `pairs` at the same time.
  [[nodiscard]] std::vector<ProbeResult> measure(const Routes& routes, const std::vector<Pair>& pairs) {
    const std::size_t first = next_id_;
    for (const auto& [from, to] : pairs) {
      agents_.send(from,
                   Probe{next_id_++, routes.address(to), agents_.info(to).ports.front(), agents_.token(to), true});
    }
    std::vector<ProbeResult> results(pairs.size());
    const TimePoint deadline = Clock::now() + kProbeLimit + ProbeSocket::kMeasuringLimit;
    for (std::size_t received = 0; received < pairs.size() && Clock::now() < deadline;) {
      for (const auto& [host, packet] : agents_.poll_idle()) {
        const auto* const probed = std::get_if<Probed>(&packet);
        if (probed == nullptr || probed->id < first) continue;
        results.at(probed->id - first) = probed->result;
        ++received;
      }
    }
    return results;
  }

  void check_pair(const Routes& routes, std::size_t from, std::size_t to, bool measures) {
    const Routes::Call& call = routes.first_call(from, to);
    std::string line = text("  ", name(from), " -> ", name(to), ": ");
    if (call.result->last_seen.kind == ConnectError::Kind::name) {
      line += text("the name ", call.address, " is unknown there");
    } else {
      line += call.address == call.result->address ? call.address : text(call.address, " is ", call.result->address);
    }
    const std::string address = routes.address(to);
    if (address.empty()) {
      const std::vector<Routes::Call> failures = routes.failures(to);
      const auto own = std::ranges::find(failures, from, &Routes::Call::from);
      return print(line + (own == failures.end() ? "; reachable" : "; NOT reachable"));
    }
    if (address != call.address) line += text(", so ", address, " is used");
    if (!measures) return print(line + "; reachable");
    const ProbeResult result = measure(routes, {{from, to}}).front();
    if (result.bytes_per_second == 0) {
      problems_.push_back(text(name(from), " reaches ", name(to),
                               ", but data does not flow. Check that their MTUs agree (`ip link`), also in a VPN."));
      return print(line + "; reachable, but data does NOT flow");
    }
    const double round_trip = static_cast<double>(result.round_trip_ns) / 1e9;
    slowest_trip_ = std::max(slowest_trip_, round_trip);
    slowest_rate_ = std::min(slowest_rate_, static_cast<double>(result.bytes_per_second));
    print(text(line, "; round trip ", as_time(round_trip), ", ",
               as_link_rate(static_cast<double>(result.bytes_per_second))));
  }

  void check_links() {
    print("");
    print("Links");
    Routes routes{agents_, !options_->hosts_source.empty()};
    routes.await(true);
    std::vector<Pair> ring;
    for (std::size_t at = 0; at < ready_.size(); ++at) {
      const std::size_t from = ready_[at];
      ring.emplace_back(from, ready_[(at + 1) % ready_.size()]);
      for (const std::size_t to : ready_) {
        if (to != from) check_pair(routes, from, to, ready_.size() <= kMaxHostsPaired || to == ring.back().second);
      }
      for (const Routes::Call& failure : routes.failures(from)) problems_.push_back(routes.explain(failure));
    }
    if (!problems_.empty()) return;
    // Hosts on WiFi share the air, so together they get less than each pair did.
    double shared = std::numeric_limits<double>::max();
    for (const ProbeResult& result : measure(routes, ring))
      shared = std::min(shared, static_cast<double>(result.bytes_per_second));
    print("  All sending at once: " + as_link_rate(shared) + " for the slowest");
    if (shared > 0)
      estimate_ =
          AllReduceEstimate{ready_.size(), slowest_trip_, std::min(shared, slowest_rate_), options_->model_bytes};
  }

  /// A few hosts take turns, since they may be parts of one computer.
  void time_processors() {
    const std::size_t at_once = ready_.size() <= kMaxHostsPaired ? 1 : ready_.size();
    const TimePoint deadline = Clock::now() + std::chrono::seconds{20};
    for (std::size_t asked = 0; processor_times_.size() < ready_.size() && Clock::now() < deadline;) {
      for (; asked < std::min(processor_times_.size() + at_once, ready_.size()); ++asked)
        agents_.send(ready_[asked], TimeProcessor{});
      for (const auto& [host, packet] : agents_.poll_idle()) {
        if (const auto* const timed = std::get_if<ProcessorTimed>(&packet))
          processor_times_[host] = std::max(static_cast<double>(timed->nanoseconds), 1.0);
      }
    }
  }

  void advise(const AllReduceEstimate& estimate) {
    const std::vector<double>& steps = options_->step_seconds;
    const auto slowest = steps.empty() ? std::nullopt : std::optional{std::ranges::max(steps)};
    console_->print(STDOUT_FILENO, estimate.describe() + estimate.advice(slowest));
    std::vector<std::string> names;
    std::vector<double> times;
    for (const std::size_t host : ready_) {
      if (steps.size() < 2 && !processor_times_.contains(host)) continue;
      names.push_back(name(host));
      times.push_back(steps.size() < 2 ? processor_times_[host] : steps[host]);
    }
    if (times.size() < 2) return;
    if (steps.size() > 1) return print("By --step-time, " + advice_on_balance(names, times, 5));
    print("By one core's arithmetic, " + advice_on_balance(names, times, 20));  // so short a test is rough
    print("For your own program, and for GPUs, give each host's step: --step-time S,S,...");
  }

  [[nodiscard]] static Findings findings_in(const std::string& output) {
    Findings findings;
    for (const std::string& line : split(output, "\n")) {
      const std::size_t equals = line.find('=');
      std::string& value = findings[line.substr(0, equals)];
      value += text(value.empty() ? "" : "; ", line.substr(equals + 1));
    }
    return findings;
  }

  void examine_hosts() {
    for (const std::size_t host : ready_) {
      const FoundProgram& program = agents_.info(host).program;
      const std::string path = options_->command.empty() || program.error != 0 ? "" : program.path;
      StartWorker request{.arguments = {"/bin/sh", "-c", std::string{kDiagnosticScript}, "sh", path}};
      for (const auto& [variable, value] : options_->forwarded) request.variables.push_back({variable, value});
      agents_.send(host, std::move(request));
    }
    std::vector<std::string> outputs(agents_.size());
    const TimePoint deadline = Clock::now() + std::chrono::seconds{20};
    for (std::size_t closed = 0; closed < ready_.size() && Clock::now() < deadline;) {
      for (const auto& [host, packet] : agents_.poll_idle()) {
        const auto* const output = std::get_if<Output>(&packet);
        if (output != nullptr && output->stream == Stream::out) outputs[host] += output->bytes;
        if (std::holds_alternative<WorkerClosed>(packet)) ++closed;
      }
    }
    for (std::size_t host = 0; host < agents_.size(); ++host) report_host(host, findings_in(outputs[host]));
    for (std::string& difference : agents_.program_differences()) problems_.push_back(std::move(difference));
  }

  void report_host(std::size_t host, Findings findings) {
    const auto note = [&](const std::string& problem) { problems_.push_back(text(name(host), ": ", problem)); };
    print("");
    print(name(host));
    if (!agents_.is_ready(host)) {
      print("  NOT usable");
      return note(agents_.problem(host));
    }
    print(agents_.host(host).is_local ? "  ssh      not needed: this machine" : "  ssh      works");
    print("  system   " + findings["system"]);
    if (const HostInfo& info = agents_.info(host); !options_->command.empty()) {
      print(text("  program  ", info.program.path,
                 info.program.error == 0 ? ", checksum " + info.digest : " is NOT usable"));
      if (info.program.error != 0) note(program_problem(agents_.host(host), info));
    }
    print("  GPUs     " + (findings["gpu"].empty() ? "none" : findings["gpu"] + " (name, memory, driver)"));
    print("  NCCL     " + (findings["nccl"].empty() ? "none" : findings["nccl"]));
    if (!findings["missing"].empty()) {
      note(text("the program needs ", findings["missing"],
                ". Install that, pass -x LD_LIBRARY_PATH, or build the program there."));
    }
    if (!findings["driver"].empty())
      note(text("nvidia-smi fails (", findings["driver"], "). Reboot, or install the driver again."));
    if (findings["done"].empty())
      note("its examination did not end within 20 s. See whether `nvidia-smi` hangs there, and reboot if so.");
    if (!findings["gpu"].empty() && !findings["nccl"].empty()) compare_nccl(host, findings["nccl"]);
  }

  void compare_nccl(std::size_t host, const std::string& version) {
    if (!first_nccl_) first_nccl_.emplace(host, version);
    if (version == first_nccl_->second) return;
    problems_.push_back(text(name(host), ": its NCCL differs from that on ", name(first_nccl_->first),
                             ". Install the same libnccl.so.2 on all hosts."));
  }

  void conclude() {
    print("");
    print(problems_.empty() ? "No problem found." : counted(problems_.size(), "problem") + ":");
    for (const std::string& problem : problems_) print("- " + problem);
    print("");
    if (estimate_) return advise(*estimate_);
    print(agents_.size() == 1
              ? "Workers on one host share memory, so no all-reduce crosses a link, and compression would not pay."
              : "The time of an all-reduce can be estimated once the links work.");
  }

  const LaunchOptions* options_;
  Console* console_;
  UploadSet uploads_;
  Agents agents_;
  std::vector<std::size_t> ready_;
  std::size_t next_id_ = std::size_t{1} << 40U;  ///< Past those of `Routes`, whose answers may come late.
  std::vector<std::string> problems_;
  std::optional<std::pair<std::size_t, std::string>> first_nccl_;  ///< A host and its version.
  double slowest_trip_ = 0;
  double slowest_rate_ = std::numeric_limits<double>::max();
  std::optional<AllReduceEstimate> estimate_;
  std::map<std::size_t, double> processor_times_;  ///< By host.
};

}  // namespace

int run_doctor(const LaunchOptions& options, Console& console) { return Doctor{options, console}.run(); }

}  // namespace launcher

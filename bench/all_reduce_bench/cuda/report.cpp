#include "all_reduce_bench/cuda/report.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "all_reduce_bench/cuda/aims.hpp"
#include "common/report.hpp"

namespace bench {
namespace {

std::string_view name_of(Sharing sharing) {
  constexpr std::array kNames{"no", "in one process", "between processes"};
  return kNames[static_cast<std::size_t>(sharing)];
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array kNames{"met", "missed", "not judged"};
  return kNames[static_cast<std::size_t>(verdict)];
}

std::string_view path_of(const GpuSetup& setup) {
  if (setup.ranks == 1) return "none";
  return setup.uses_peer_kernel ? "peer-to-peer kernel" : "NCCL";
}

std::optional<double> plain_time(const GpuRow& row, double CallTime::* part) {
  return row.plain ? std::optional{(*row.plain).*part} : std::nullopt;
}

std::optional<double> non_blocking_time(const GpuRow& row, double CallTime::* part) {
  return row.non_blocking ? std::optional{(*row.non_blocking).*part} : std::nullopt;
}

std::optional<double> time_over_plain(const GpuRow& row) {
  return row.plain ? std::optional{row.own.timing.microseconds - row.plain->stream_us} : std::nullopt;
}

std::array<Judgement, 3> judgements(const GpuResults& results) {
  return {judge_all_reduce(results), judge_kernels(results), judge_host_cost(results)};
}

std::string cell(std::optional<double> value) { return value ? with_decimals(*value, 3) : "N/A"; }

void print_fixed_cost(std::ostream& out, const GpuRow& row) {
  out << "# Fixed cost a call : at " << row.own.call.bytes << " B, " << cell(time_over_plain(row))
      << " us more than plain NCCL\n# Host time a call  : " << cell(row.enqueue_us) << " us, and "
      << cell(row.group.enqueue_us)
      << " us as an agreed group; plain NCCL: " << cell(plain_time(row, &CallTime::enqueue_us)) << " us, and "
      << cell(non_blocking_time(row, &CallTime::enqueue_us)) << " us non-blocking\n";
}

void print_kernels(std::ostream& out, const KernelResults& table) {
  out << "#\n# Kernels on " << table.bytes << " B of floats\n";
  print_cells(out, '#', {"kernel", "moved (B)", "", "", "time (us)", "GB/s", "of copy"});
  const auto print = [&](const KernelRow& row) {
    print_cells(out, ' ',
                {row.name, std::to_string(row.bytes_moved), "", "", cell(row.microseconds),
                 with_decimals(row.bandwidth(), 2), with_decimals(100 * table.share_of_copy(row), 1) + "%"});
  };
  print(table.copy);
  std::ranges::for_each(table.kernels, print);
}

/// The members of a JSON object, in the order they are added.
class Members {
 public:
  Members& json(std::string_view key, const std::string& value) {
    text_.append(", \"").append(key).append("\": ").append(value);
    return *this;
  }
  Members& string(std::string_view key, std::string_view value) { return json(key, written(std::quoted(value))); }
  Members& value(std::string_view key, auto plain) { return json(key, written(plain)); }
  Members& value(std::string_view key, std::optional<double> number) {
    return json(key, number ? written(*number) : "null");
  }
  Members& objects(std::string_view key, const std::vector<Members>& items) {
    std::string list;
    for (const Members& item : items) list.append(list.empty() ? "" : ", ").append(item.object());
    return json(key, "[" + list + "]");
  }

  /// Each after a comma.
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::string object() const { return "{" + text_.substr(text_.find('"')) + "}"; }

 private:
  static std::string written(const auto& value) {
    std::ostringstream text;
    text << std::boolalpha << std::setprecision(9) << value;
    return text.str();
  }

  std::string text_;
};

Members members_of(const GpuRow& row) {
  return Members{}
      .value("enqueue_us", row.enqueue_us)
      .value("nccl_time_us", plain_time(row, &CallTime::stream_us))
      .value("nccl_enqueue_us", plain_time(row, &CallTime::enqueue_us))
      .value("group_time_us", row.group.stream_us)
      .value("group_enqueue_us", row.group.enqueue_us)
      .value("non_blocking_nccl_time_us", non_blocking_time(row, &CallTime::stream_us))
      .value("non_blocking_nccl_enqueue_us", non_blocking_time(row, &CallTime::enqueue_us))
      .value("ratio", row.ratio())
      .value("copy_time_us", row.copy_us);
}

Members fixed_cost_members(const GpuRow& row) {
  return Members{}
      .value("size", row.own.call.bytes)
      .value("over_nccl_us", time_over_plain(row))
      .value("enqueue_us", row.enqueue_us)
      .value("group_enqueue_us", row.group.enqueue_us)
      .value("nccl_enqueue_us", plain_time(row, &CallTime::enqueue_us))
      .value("non_blocking_nccl_enqueue_us", non_blocking_time(row, &CallTime::enqueue_us));
}

Members members_of(const KernelResults& table) {
  std::vector<Members> rows;
  const auto add = [&](const KernelRow& row) {
    rows.emplace_back()
        .string("name", row.name)
        .value("moved", row.bytes_moved)
        .value("time_us", row.microseconds)
        .value("bandwidth", row.bandwidth())
        .value("share_of_copy", table.share_of_copy(row));
  };
  add(table.copy);
  std::ranges::for_each(table.kernels, add);
  return Members{}.value("size", table.bytes).objects("results", rows);
}

}  // namespace

void print_gpu_header(std::ostream& out, const GpuSetup& setup) {
  out << "# In-place all-reduce on " << setup.gpu << ", with " << setup.nccl << "; replicas: " << setup.ranks
      << "; GPUs shared: " << name_of(setup.sharing) << "; path: " << path_of(setup)
      << "; calls checked: " << (setup.checks_calls ? "yes" : "no") << '\n';
  if (setup.sharing == Sharing::in_one_process) {
    out << "# Plain NCCL is left out, because it refuses replicas that share a GPU in one process.\n";
  }
  print_header(out, {"enqueue", "nccl", "ratio", "copy"}, {"(us)", "(us)", "(nccl/time)", "(us)"});
}

void print_gpu_row(std::ostream& out, const GpuRow& row) {
  print_row(out, row.own,
            {cell(row.enqueue_us), cell(plain_time(row, &CallTime::stream_us)), cell(row.ratio()), cell(row.copy_us)});
}

void print_gpu_footer(std::ostream& out, const GpuResults& results) {
  print_footer(out, results.measurements());
  print_fixed_cost(out, results.smallest_row());
  print_kernels(out, results.kernels);
  out << "#\n";
  for (const auto& [aim, verdict, reason] : judgements(results)) {
    out << "# Aim: " << aim << ": " << name_of(verdict) << " (" << reason << ")\n";
  }
  out << std::flush;
}

void print_gpu_json(std::ostream& out, const GpuResults& results) {
  std::vector<Members> aims;
  for (const auto& [aim, verdict, reason] : judgements(results)) {
    aims.emplace_back().string("aim", aim).string("verdict", name_of(verdict)).string("reason", reason);
  }
  const GpuSetup& setup = results.setup;
  FurtherJson further{.of_whole = Members{}
                                      .string("gpu", setup.gpu)
                                      .string("nccl", setup.nccl)
                                      .string("gpus_shared", name_of(setup.sharing))
                                      .string("path", path_of(setup))
                                      .value("calls_checked", setup.checks_calls)
                                      .json("fixed_cost", fixed_cost_members(results.smallest_row()).object())
                                      .json("kernels", members_of(results.kernels).object())
                                      .objects("aims", aims)
                                      .text()};
  for (const GpuRow& row : results.rows) further.of_rows.push_back(members_of(row).text());
  print_json(out, results.measurements(), further);
}

}  // namespace bench

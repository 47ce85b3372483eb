#include "common/report.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

namespace bench {
namespace {

constexpr std::array kColumnWidths{12, 12, 9, 6, 13, 9, 9, 8};
constexpr int kFurtherColumnWidth = 11;

Cells joined(Cells left, const Cells& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::string count_or(std::optional<std::uint64_t> count, const char* otherwise) {
  return count ? std::to_string(*count) : otherwise;
}

std::string_view operation_of(const Call& call) {
  return call.collective.reduces() ? call.reduction.operation.name : "none";
}

double average_bus_bandwidth(std::span<const Measurement> measurements) {
  double sum = 0;
  for (const Measurement& measurement : measurements) sum += measurement.bus_bandwidth();
  return sum / static_cast<double>(measurements.size());
}

}  // namespace

std::optional<std::uint64_t> total_wrong(std::span<const Measurement> measurements) {
  std::optional<std::uint64_t> total;
  for (const Measurement& measurement : measurements) {
    if (measurement.wrong) total = total.value_or(0) + *measurement.wrong;
  }
  return total;
}

int exit_status(std::span<const Measurement> measurements) {
  return total_wrong(measurements).value_or(0) == 0 ? 0 : 1;
}

std::string with_decimals(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

std::string ping_or(std::optional<double> ping_ns, const char* otherwise) {
  return ping_ns ? with_decimals(*ping_ns, 0) : otherwise;
}

void print_cells(std::ostream& out, char margin, const Cells& cells) {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  out << margin;
  for (std::size_t column = 0; column < count; ++column) {
    out << ' ' << std::setw(column < kColumnWidths.size() ? kColumnWidths[column] : kFurtherColumnWidth)
        << cells[column];
  }
  out << '\n' << std::flush;
}

void print_header(std::ostream& out, const Cells& further_titles, const Cells& further_units) {
  print_cells(out, '#', joined({"size", "count", "type", "redop", "time", "algbw", "busbw", "#wrong"}, further_titles));
  print_cells(out, '#', joined({"(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", ""}, further_units));
}

void print_row(std::ostream& out, const Measurement& measurement, const Cells& further) {
  const Timing& timing = measurement.timing;
  const Cells cells{std::to_string(measurement.call.bytes),
                    std::to_string(measurement.count()),
                    std::string{measurement.call.reduction.datatype.name},
                    std::string{operation_of(measurement.call)},
                    (timing.upper_bound ? "<" : "") + with_decimals(timing.microseconds, 3),
                    with_decimals(measurement.algorithm_bandwidth(), 2),
                    with_decimals(measurement.bus_bandwidth(), 2),
                    count_or(measurement.wrong, "N/A")};
  print_cells(out, ' ', joined(cells, further));
}

void print_footer(std::ostream& out, std::span<const Measurement> measurements) {
  if (std::ranges::any_of(measurements, [](const Measurement& row) { return row.timing.upper_bound; })) {
    out << "# A time after < includes the rewrite of the buffer, whose noise was too great to subtract it.\n";
  }
  out << "# Wrong elements    : ";
  if (const auto wrong = total_wrong(measurements)) {
    out << *wrong << (*wrong == 0 ? " OK\n" : " FAILED\n");
  } else {
    out << "not checked\n";
  }
  out << "# Avg bus bandwidth : " << with_decimals(average_bus_bandwidth(measurements), 3) << " GB/s\n" << std::flush;
}

void print_json(std::ostream& out, std::span<const Measurement> measurements, const FurtherJson& further) {
  std::ostringstream json;
  json << std::boolalpha << std::setprecision(9) << R"({"ranks": )" << measurements.front().call.ranks
       << R"(, "results": [)";
  for (std::size_t index = 0; index < measurements.size(); ++index) {
    const Measurement& row = measurements[index];
    json << (index == 0 ? "" : ", ") << R"({"collective": ")" << row.call.collective.name;
    json << R"(", "size": )" << row.call.bytes << R"(, "count": )" << row.count();
    json << R"(, "type": ")" << row.call.reduction.datatype.name << R"(", "redop": ")" << operation_of(row.call);
    json << R"(", "time_us": )" << row.timing.microseconds << R"(, "upper_bound": )" << row.timing.upper_bound;
    json << R"(, "algbw": )" << row.algorithm_bandwidth() << R"(, "busbw": )" << row.bus_bandwidth();
    json << R"(, "wrong": )" << count_or(row.wrong, "null");
    json << R"(, "ping_ns": [)" << ping_or(row.ping_before_ns, "null") << ", " << ping_or(row.ping_after_ns, "null")
         << ']';
    json << (further.of_rows.empty() ? "" : further.of_rows[index]) << '}';
  }
  json << R"(], "wrong": )" << count_or(total_wrong(measurements), "null");
  json << R"(, "avg_busbw": )" << average_bus_bandwidth(measurements) << further.of_whole << "}\n";
  out << json.str() << std::flush;
}

}  // namespace bench

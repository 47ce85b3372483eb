#include "launcher/console/table.hpp"

#include <algorithm>
#include <cmath>

#include "launcher/console/lines.hpp"
#include "launcher/library.hpp"
#include "launcher/system/signal_queue.hpp"

namespace launcher {

std::vector<std::string> Table::rows(const std::vector<WorkerRecord>& workers, std::size_t columns,
                                     std::size_t height) {
  const std::size_t room = std::max<std::size_t>(height, 5) - 2;
  const std::size_t shown = workers.size() <= room ? workers.size() : room - 1;
  std::vector<Cells> cells{{"rank", "host", "state", "step", "rate", "wait", "last line"}};
  for (const bool is_first_pass : {true, false}) {
    for (const WorkerRecord& worker : workers) {
      const bool goes_first = worker.has_failed() && shown < workers.size();
      if (goes_first == is_first_pass && cells.size() <= shown) cells.push_back(cells_of(worker));
    }
  }
  const std::size_t width = std::max<std::size_t>(columns, 2) - 1;
  const Widths widths = widths_of(cells, width);
  std::vector<std::string> lines;
  lines.reserve(cells.size() + 1);
  for (const Cells& row : cells) lines.push_back(line_of(row, widths, width));
  if (shown < workers.size()) lines.push_back(fit(text("and ", workers.size() - shown, " more"), width).text);
  return lines;
}

std::string Table::state_of(const WorkerRecord& worker) {
  if (!worker.termination && worker.awaits_host) return "calling";
  if (!worker.termination && worker.is_out_of_reach) return "silent";
  if (!worker.termination && worker.is_replacement && !worker.has_trained && worker.report.state == "running")
    return "joining";
  if (!worker.termination) return worker.report.state.empty() ? "started" : fit(worker.report.state, 10).text;
  if (worker.termination->kind == Termination::Kind::lost) return "lost";
  if (worker.termination->kind == Termination::Kind::killed) return signal_name(worker.termination->number);
  if (worker.termination->is_failure()) return text("exit ", worker.termination->number);
  return worker.termination->number == 0 ? "done" : "saved";
}

std::string Table::with_prefix(double value) {
  return value >= 1e6 ? rounded(value / 1e6) + "M" : value >= 1e3 ? rounded(value / 1e3) + "k" : rounded(value);
}

Table::Cells Table::cells_of(const WorkerRecord& worker) {
  Cells cells{worker.task.tag(), worker.host, state_of(worker), "-", "-", "-", worker.latest};
  const StatusReport& now = worker.report;
  if (now.state.empty() || now.state == "joining" || worker.task.role != Role::worker) return cells;
  cells[step] = text(static_cast<std::int64_t>(now.step));
  const StatusReport before =
      now.state == "running" && !worker.earlier.empty() ? worker.earlier.front() : StatusReport{};
  const double seconds = now.seconds - before.seconds;
  if (seconds < 0.001) return cells;
  cells[rate] = now.examples > 0 ? with_prefix(std::max(now.examples - before.examples, 0.0) / seconds) + " ex/s"
                                 : with_prefix(std::max(now.step - before.step, 0.0) / seconds) + " st/s";
  cells[wait] =
      text(std::lround(100 * std::clamp((now.waiting_seconds - before.waiting_seconds) / seconds, 0.0, 1.0)), "%");
  return cells;
}

Table::Widths Table::widths_of(const std::vector<Cells>& cells, std::size_t room) {
  Widths widths{0, 0, 7, 5, 9, 0, 0};  // so that they seldom shift
  for (const Cells& row : cells) {
    for (std::size_t column = 0; column < last; ++column) widths[column] = std::max(widths[column], row[column].size());
  }
  const auto used = [&] {
    std::size_t sum = 0;
    for (const std::size_t width : widths) sum += width == 0 ? 0 : width + kGap;
    return sum;
  };
  const std::size_t whole_name = std::min<std::size_t>(widths[host], 24);
  widths[host] = std::min<std::size_t>(whole_name, 8);
  for (const Column column : {rate, wait, host}) {
    if (used() > room + kGap) widths[column] = 0;
  }
  while (widths[host] != 0 && widths[host] < whole_name && used() < room + kGap) ++widths[host];
  if (room >= used() + cells.front()[last].size()) widths[last] = room - used();
  return widths;
}

std::string Table::line_of(const Cells& row, const Widths& widths, std::size_t room) {
  std::string line;
  for (std::size_t column = 0; column < count; ++column) {
    if (widths[column] == 0) continue;
    const Fitted cell = fit(row[column], widths[column]);
    const std::string padding(widths[column] - cell.width, ' ');
    const bool is_number = column != host && column != state && column != last;
    line += text(is_number ? padding + cell.text : cell.text + padding, std::string(kGap, ' '));
  }
  line = fit(line, room).text;
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

}  // namespace launcher

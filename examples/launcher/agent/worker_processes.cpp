#include "launcher/agent/worker_processes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

namespace launcher {

void WorkerProcesses::Worker::signal(int number) const {
  if (::kill(-pid, number) != 0 && !ended) ::kill(pid, number);
}

void WorkerProcesses::start(std::size_t rank, SpawnOptions plan, bool has_terminal) {
  try {
    const std::string fifo = text(folder_, "/status.", rank);
    ::mkfifo(fifo.c_str(), S_IRUSR | S_IWUSR);
    File status{::open(fifo.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)};  // as a writer too, so it never ends
    if (status) plan.variables["LOCKSTEP_STATUS"] = fifo;
    const File nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
    Pipe out = has_terminal ? make_terminal() : make_pipe();
    Pipe error = make_pipe();
    plan.streams = {nothing.get(), out.writer.get(), error.writer.get()};
    const pid_t pid = spawn(std::move(plan));
    workers_.push_back(
        {rank, pid, {non_blocking(std::move(out.reader)), non_blocking(std::move(error.reader)), std::move(status)}});
  } catch (const Error& error) {
    refuse(rank, cause_of(error));
  }
}

void WorkerProcesses::refuse(std::size_t rank, std::string_view why) {
  forward(rank, Stream::error, text(why, "\n"));
  session_->send(WorkerEnded{rank, W_EXITCODE(126, 0)});
  session_->send(WorkerClosed{rank});
}

void WorkerProcesses::signal(int number) {
  is_stopping_ = number != SIGKILL;
  for (const Worker& worker : workers_) worker.signal(number);
}

void WorkerProcesses::kill_worker(std::size_t rank) const {
  const auto worker = std::ranges::find(workers_, rank, &Worker::rank);
  if (worker != workers_.end()) worker->signal(SIGKILL);
}

void WorkerProcesses::credit(std::int64_t bytes) noexcept { window_ += bytes; }

void WorkerProcesses::watch(PollSet& poll_set) const {
  for (const Worker& worker : workers_) {
    for (const Stream stream : kStreams) {
      if (has_room(stream)) poll_set.add(worker.files[static_cast<std::size_t>(stream)]);
    }
  }
}

void WorkerProcesses::advance(TimePoint now, bool is_in_outage) {
  is_in_outage_ = is_in_outage;
  // Each in turn goes first, so that a chatty one cannot use up the window every time.
  if (!workers_.empty()) std::ranges::rotate(workers_, workers_.begin() + 1);
  for (Worker& worker : workers_) {
    if (!is_in_outage) forward_tails(worker);
    for (const Stream stream : kStreams) {
      if (has_room(stream)) relay(worker, stream);
    }
  }
  reap(now);
  for (Worker& worker : workers_) {
    if (is_over(worker, now)) close(worker);
  }
  std::erase_if(workers_, [](const Worker& worker) { return worker.pid == 0; });
}

bool WorkerProcesses::has_room(Stream stream) const noexcept {
  return stream == Stream::status ? session_->backlog() < 2 * kOutageBytes : window_ > 0 || is_in_outage_;
}

void WorkerProcesses::forward(std::size_t rank, Stream stream, std::string bytes) {
  window_ -= static_cast<std::int64_t>(bytes.size());
  session_->send(Output{rank, stream, std::move(bytes)});
}

std::size_t WorkerProcesses::relay(Worker& worker, Stream stream) {
  std::string bytes = read_some(worker.files[static_cast<std::size_t>(stream)]);
  const std::size_t count = bytes.size();
  if (is_in_outage_ && stream != Stream::status && window_ <= -kOutageBytes) {
    std::string& tail = worker.tails[static_cast<std::size_t>(stream)];
    tail += bytes;
    const std::size_t excess = tail.size() - std::min(tail.size(), kTailBytes);
    tail.erase(0, excess);
    worker.dropped += excess;
  } else if (count > 0) {
    forward(worker.rank, stream, std::move(bytes));
  }
  return count;
}

void WorkerProcesses::forward_tails(Worker& worker) {
  if (worker.dropped > 0) session_->send(OutputDropped{worker.rank, std::exchange(worker.dropped, 0)});
  for (const Stream stream : {Stream::out, Stream::error}) {
    std::string& tail = worker.tails[static_cast<std::size_t>(stream)];
    if (!tail.empty()) forward(worker.rank, stream, std::exchange(tail, {}));
  }
}

void WorkerProcesses::drain(Worker& worker) {
  for (const Stream stream : kStreams) {
    for (std::size_t total = 0, count = 1; count > 0 && total <= (1U << 20U); total += count) {
      count = relay(worker, stream);
    }
  }
}

void WorkerProcesses::reap(TimePoint now) {
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto worker = std::ranges::find(workers_, pid, &Worker::pid);
    if (worker == workers_.end()) continue;  // an orphan
    drain(*worker);
    worker->ended = now;
    session_->send(WorkerEnded{worker->rank, status});
  }
}

bool WorkerProcesses::is_over(const Worker& worker, TimePoint now) const {
  if (!worker.ended) return false;
  if (::kill(-worker.pid, 0) != 0) return true;
  return !is_stopping_ && now - *worker.ended >= kLinger;
}

void WorkerProcesses::close(Worker& worker) {
  ::kill(-worker.pid, SIGKILL);
  drain(worker);
  forward_tails(worker);
  session_->send(WorkerClosed{worker.rank});
  worker.pid = 0;
}

}  // namespace launcher

#include "support/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <lockstep/core/error.hpp>
#include <stdexcept>
#include <utility>

namespace lockstep::test {
namespace {

constexpr unsigned kLongestLifeSeconds = 120;

int to_parent = -1;

void write_to_parent(const std::string& text) {
  if (::write(to_parent, text.data(), text.size()) != static_cast<ssize_t>(text.size())) std::abort();
}

template <class Thrown>
bool is(const std::exception& error) {
  return dynamic_cast<const Thrown*>(&error) != nullptr;
}

std::string class_of(const std::exception& error) {
  if (is<ConfigError>(error)) return "ConfigError";
  if (is<DataError>(error)) return "DataError";
  if (is<Drift>(error)) return "Drift";
  if (is<Mismatch>(error)) return "Mismatch";
  if (is<PeerLost>(error)) return "PeerLost";
  if (is<Timeout>(error)) return "Timeout";
  if (is<ReplicaFailed>(error)) return "ReplicaFailed";
  return is<Error>(error) ? "Error" : "exception";
}

}  // namespace

int patience() {
  const char* const factor = std::getenv("LOCKSTEP_TEST_PATIENCE");  // NOLINT(concurrency-mt-unsafe): no test sets it
  return factor == nullptr ? 1 : std::max(1, std::stoi(factor));
}

Process::Process(const std::function<std::string()>& body) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error{"no pipe"};
  output_ = detail::File{ends[0]};
  const detail::File input{ends[1]};
  std::fflush(nullptr);
  id_ = ::fork();
  if (id_ < 0) throw std::runtime_error{"no process"};
  if (id_ > 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::alarm(kLongestLifeSeconds * static_cast<unsigned>(patience()));
  for (const int caught : {SIGINT, SIGTERM, SIGSEGV, SIGABRT}) std::signal(caught, SIG_DFL);  // doctest's
  to_parent = input.get();
  write_to_parent(outcome_of(body));
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): not _exit, so that the sanitizers have their say
}

Process::~Process() {
  if (id_ < 0) return;
  signal(SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

void Process::say(const std::string& line) { write_to_parent(line + '\n'); }

std::string Process::next_line() {
  std::string line;
  for (char letter = 0; ::read(output_.get(), &letter, 1) == 1 && letter != '\n';) line += letter;
  return line;
}

std::string Process::finish() {
  std::string output;
  std::array<char, 4096> piece{};
  for (::ssize_t length = 0; (length = ::read(output_.get(), piece.data(), piece.size())) > 0;) {
    output.append(piece.data(), static_cast<std::size_t>(length));
  }
  int status = 0;
  ::waitpid(std::exchange(id_, -1), &status, 0);
  if (WIFSIGNALED(status)) return output + "[signal " + std::to_string(WTERMSIG(status)) + "]";
  return WEXITSTATUS(status) == 0 ? output : output + "[exit " + std::to_string(WEXITSTATUS(status)) + "]";
}

void Process::signal(int number) const {
  if (id_ > 0) ::kill(id_, number);
}

std::string outcome_of(const std::function<std::string()>& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    return class_of(error) + ": " + error.what();
  } catch (...) {
    return "something that is not a std::exception";  // or a child would go on to run the remaining tests
  }
}

void wait_for_ever() {
  for (;;) ::pause();
}

}  // namespace lockstep::test

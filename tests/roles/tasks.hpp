// Jobs with ps tasks and an evaluator, as real processes.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "support/network.hpp"
#include "support/process.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {

inline void await_file(const Scratch& scratch, const std::string& name) {
  while (!std::filesystem::exists(scratch.path(name))) std::this_thread::sleep_for(std::chrono::milliseconds{1});
}

/// A task is known by its name, such as "worker 1", "ps 0" or "evaluator 0".
class Tasks {
 public:
  using Program = std::function<std::string(const Cluster&)>;

  Tasks(std::size_t workers, std::size_t servers, Program program)
      : workers_{workers}, ports_{workers + servers}, program_{std::move(program)} {}

  Tasks& start(const std::string& name) {
    processes_[name] = nullptr;
    processes_[name] = std::make_unique<Process>([&] {
      std::string workers;
      std::string servers;
      for (std::size_t task = 0; const std::string& address : ports_.addresses())
        (task++ < workers_ ? workers : servers) += address + ",";
      const std::size_t blank = name.find(' ');
      return program_(Cluster::from_flags(servers, workers, name.substr(0, blank), std::stoi(name.substr(blank))));
    });
    return *this;
  }

  /// All but the evaluator.
  Tasks& start_all() {
    for (std::size_t task = 0; task < ports_.addresses().size(); ++task) start(name_of(task));
    return *this;
  }

  [[nodiscard]] Process& operator[](const std::string& name) { return *processes_.at(name); }

  /// As messages have it. The ps tasks follow the workers.
  [[nodiscard]] std::string in_full(std::size_t task) const {
    return name_of(task) + " (" + ports_.addresses()[task] + ")";
  }

 private:
  [[nodiscard]] std::string name_of(std::size_t task) const {
    return task < workers_ ? detail::text("worker ", task) : detail::text("ps ", task - workers_);
  }

  std::size_t workers_;
  Ports ports_;
  Program program_;
  std::map<std::string, std::unique_ptr<Process>> processes_;
};

}  // namespace lockstep::test

// Reads a trace and a summary back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace lockstep::test {

/// Times are in microseconds. @throws if the file is not valid JSON in UTF-8.
class Trace {
 public:
  struct Slice {
    double begin = 0;
    double end = 0;
    std::uint64_t number = 0;
  };

  struct Clock {
    double offset = 0;
    double error = 0;
  };

  explicit Trace(const std::string& path) {
    const auto whole = nlohmann::json::parse(std::ifstream{path});
    std::map<int, std::string> tracks;
    for (const auto& event : whole.at("traceEvents")) {
      const std::string name = event.at("name");
      const int rank = event.at("pid").get<int>() - 1;
      const auto arguments = event.value("args", nlohmann::json::object());
      if (event.at("ph") == "X") {
        const double begin = event.at("ts");
        slices_[key(rank, tracks.at(event.at("tid")), name)].push_back(
            {begin, begin + event.at("dur").get<double>(), arguments.value("number", std::uint64_t{0})});
      } else if (name == "thread_name") {
        tracks[event.at("tid")] = arguments.at("name");
      } else if (name == "clock") {
        clocks_[rank] = {arguments.at("offset_us"), arguments.at("error_us")};
      } else if (event.at("ph") == "i") {
        notes_ += name + '\n';
      }
    }
  }

  /// In the order of their ends.
  [[nodiscard]] std::vector<Slice> slices(int rank, const std::string& track, const std::string& name) const {
    const auto found = slices_.find(key(rank, track, name));
    return found == slices_.end() ? std::vector<Slice>{} : found->second;
  }

  [[nodiscard]] Clock clock(int rank) const { return clocks_.at(rank); }

  /// A line for each.
  [[nodiscard]] const std::string& notes() const { return notes_; }

 private:
  [[nodiscard]] static std::string key(int rank, const std::string& track, const std::string& name) {
    return std::to_string(rank) + '/' + track + '/' + name;
  }

  std::map<std::string, std::vector<Slice>> slices_;
  std::map<int, Clock> clocks_;
  std::string notes_;
};

/// The number after `words` in a line of a summary.
[[nodiscard]] inline double seconds_after(const std::string& words, const std::string& line) {
  return std::stod(line.substr(line.find(words)).substr(words.size()));
}

}  // namespace lockstep::test

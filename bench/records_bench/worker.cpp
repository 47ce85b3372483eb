// The part of records_bench that uses lockstep.
//   write PATH RECORDS BYTES   writes records of pseudo-random bytes
//   read PATH                  reads them once, and prints what that took as JSON
//   map PATH                   the same, with the option memory_map
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <exception>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/tfrecord_reader.hpp>
#include <lockstep/data/tfrecord_writer.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/peak_memory.hpp"

namespace {

void write_records(const char* path, std::size_t records, std::size_t bytes) {
  lockstep::TfRecordWriter writer{path};
  std::vector<std::uint64_t> words((bytes / 8) + 1);
  for (std::uint64_t drawn = 0; records > 0; --records) {
    for (std::uint64_t& word : words) word = lockstep::detail::split_mix(0, drawn++);
    writer.write(std::as_bytes(std::span{words}).first(bytes));
  }
  writer.close();
}

void read_records(const char* path, bool memory_map) {
  const auto wall_start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  std::size_t records = 0;
  std::size_t bytes = 0;
  for (const std::span<const std::byte> record : lockstep::TfRecordReader{path, {.memory_map = memory_map}}) {
    ++records;
    bytes += record.size();
  }
  const double cpu = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - wall_start;
  std::printf(R"({"records": %zu, "bytes": %zu, "wall": %.9f, "cpu": %.6f, "peak_kib": %zu})", records, bytes,
              wall.count(), cpu, bench::peak_resident_kib());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc == 5 && std::string_view{argv[1]} == "write") {
      write_records(argv[2], std::stoul(argv[3]), std::stoul(argv[4]));
    } else if (argc == 3 && (std::string_view{argv[1]} == "read" || std::string_view{argv[1]} == "map")) {
      read_records(argv[2], std::string_view{argv[1]} == "map");
    } else {
      throw std::runtime_error{"this is a part of records_bench; run that"};
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

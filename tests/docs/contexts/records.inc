#include <lockstep/data/tf_example.hpp>
#include <lockstep/data/tfrecord.hpp>

void use(std::span<const std::byte> record);

void read() {
  // block: reading-a-tfrecord-file
}

void write(const std::vector<std::string>& records) {
  // block: writing-a-tfrecord-file
}

void index() {
  // block: random-access-to-tfrecord-files
}

void map(std::size_t context, std::size_t index) {
  // block: fixed-size-records-and-token-files
}

void build(std::span<const std::byte> pixels) {
  // block: tftrainexample
}

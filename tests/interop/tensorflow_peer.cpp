// lockstep's side of tensorflow_test.py.
//   copy COMPRESSION FROM TO   reads the records of one file and writes them to another
//   examples COMPRESSION TO    writes the Examples that the test expects
#include <cstdint>
#include <cstdio>
#include <exception>
#include <limits>
#include <lockstep/data/tf_example.hpp>
#include <lockstep/data/tfrecord_reader.hpp>
#include <lockstep/data/tfrecord_writer.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

lockstep::TfRecordCompression compression_named(std::string_view name) {
  using enum lockstep::TfRecordCompression;
  return name == "GZIP" ? gzip : name == "ZLIB" ? zlib : none;
}

void write_examples(lockstep::TfRecordWriter& writer) {
  using Integers = std::numeric_limits<std::int64_t>;
  writer.write(lockstep::TfExampleBuilder{}.build());
  writer.write(lockstep::TfExampleBuilder{}
                   .add_bytes("strings", {"one", "", std::string_view{"\0\xff", 2}})
                   .add_floats("floats", {0.5F, -3.0F, std::numeric_limits<float>::infinity()})
                   .add_int64s("integers", std::vector<std::int64_t>{0, -1, 128, Integers::min(), Integers::max()})
                   .add_bytes("no strings", std::vector<std::string>{})
                   .add_floats("no floats", std::vector<float>{})
                   .add_int64s("no integers", std::vector<int>{})
                   .add_none("gr\xc3\xbcn")
                   .build());
  for (int number = 0; number < 300; ++number) {
    const std::string image(100 * static_cast<unsigned>(number), static_cast<char>(number));
    writer.write(lockstep::TfExampleBuilder{}
                     .add_bytes("image", image)
                     .add_int64s("label", {std::int64_t{number}})
                     .add_floats("weight", {static_cast<float>(number) / 4})
                     .build());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const bool copying = argc == 5 && std::string_view{argv[1]} == "copy";
    if (!copying && !(argc == 4 && std::string_view{argv[1]} == "examples")) {
      throw std::runtime_error{"this is a part of tensorflow_test.py; run that"};
    }
    lockstep::TfRecordWriter writer{argv[argc - 1], {.compression = compression_named(argv[2])}};
    if (copying) {
      for (const auto record : lockstep::TfRecordReader{argv[3]}) writer.write(record);
    } else {
      write_examples(writer);
    }
    writer.close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

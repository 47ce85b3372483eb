#include "dataset.hpp"

#include <algorithm>
#include <filesystem>

#include "idx_file.hpp"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

/// Copies of the data set spell the names in two ways: train-images-idx3-ubyte and train-images.idx3-ubyte.
fs::path find_file(const fs::path& folder, const std::string& stem, const std::string& format) {
  for (const char* const separator : {"-", "."}) {
    for (const char* const suffix : {"", ".gz"}) {
      fs::path path = folder / stem;
      path.concat(separator).concat(format).concat(suffix);
      if (fs::is_regular_file(path)) return path;
    }
  }
  throw DataError{folder / (stem + "-" + format),
                  "is missing, with or without .gz; install the package dataset-fashion-mnist, or pass --data DIR"};
}

Examples load_examples(const fs::path& folder, const std::string& split) {
  const fs::path images = find_file(folder, split + "-images", "idx3-ubyte");
  const fs::path labels = find_file(folder, split + "-labels", "idx1-ubyte");
  Examples examples{.pixels = read_idx(images, {kImageSide, kImageSide}), .labels = read_idx(labels, {})};

  if (const std::size_t count = examples.pixels.size() / kPixels; count != examples.size()) {
    throw DataError{images, "holds " + std::to_string(count) + " images, but " + labels.string() + " holds " +
                                std::to_string(examples.size()) + " labels"};
  }
  const auto stray = std::ranges::find_if(examples.labels, [](std::uint8_t label) { return label >= kClasses; });
  if (stray != examples.labels.end()) {
    throw DataError{labels, "gives example " + std::to_string(stray - examples.labels.begin()) + " the label " +
                                std::to_string(*stray) + ", but labels are 0 to " + std::to_string(kClasses - 1)};
  }
  return examples;
}

}  // namespace

Dataset load_dataset(const std::string& folder) {
  Dataset dataset;
  dataset.train = load_examples(folder, "train");
  dataset.test = load_examples(folder, "t10k");
  return dataset;
}

}  // namespace fashion_mnist

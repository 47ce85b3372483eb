// The data set as TFRecord files of tf.train.Example: "image" holds the raw pixels, and "label" an integer.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "dataset.hpp"

namespace fashion_mnist {

/// Matches the files of `split`, "train" or "test", whatever characters `folder` holds.
[[nodiscard]] std::string tfrecord_pattern(const std::string& folder, const std::string& split);

/// Makes `folder` if need be, and writes the training set to `files` files there, and the test set to one.
/// @throws DataError if it holds other files that would be read with them, or some would be empty;
/// lockstep::DataError if writing fails.
void write_tfrecords(const Dataset& dataset, const std::string& folder, int files);

/// A view of `record`. @throws lockstep::DataError if it is no labelled image.
[[nodiscard]] Example parse_record(std::span<const std::byte> record);

}  // namespace fashion_mnist

// Reading and writing tf.train.Example. Needs protozero, so lockstep.hpp does not include it.
#pragma once

#include <lockstep/data/tf_example_builder.hpp>
#include <lockstep/data/tf_example_reader.hpp>

// One part of the compiled library: data sets and mapped records.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/data/impl/count.ipp>
#include <lockstep/data/impl/crc32c.ipp>
#include <lockstep/data/impl/dataset.ipp>
#include <lockstep/data/impl/input_file.ipp>
#include <lockstep/data/impl/mapped_records.ipp>
#include <lockstep/data/impl/output_file.ipp>
#include <lockstep/data/impl/paths.ipp>
#include <lockstep/data/impl/reductions.ipp>
#include <lockstep/data/impl/sampler.ipp>

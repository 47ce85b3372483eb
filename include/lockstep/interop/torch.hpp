// The front door for a LibTorch trainer. It includes no strategy, so add the header of one.
#pragma once

#include <lockstep/interop/torch/data_parallel.hpp>
#include <lockstep/interop/torch/sampler.hpp>
#include <lockstep/interop/torch/sharded_model.hpp>
#include <lockstep/interop/torch/sync_batch_norm.hpp>

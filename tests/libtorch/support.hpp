// doctest after LibTorch, which has a CHECK of its own.
#pragma once

#include <torch/types.h>

#undef CHECK
#include <doctest/doctest.h>

#include "train/trials.hpp"

// What the source of every kernel starts with.
#pragma once

#include "access.cuh"
#include "elementwise.cuh"
#include "teams.cuh"

#define SUPPLE_KERNEL extern "C" __global__ void __launch_bounds__(supple::Grid::max_block) kernel

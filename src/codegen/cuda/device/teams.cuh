// Folding one value from each thread of a team, in an order that depends only on the team's size.
// That is a power of two. Every thread of the block must take part, and each gets its team's total.
#pragma once

#include "kernels/cuda/grid.h"
#include "types.cuh"

constexpr u32 warp_size = 32;
constexpr u32 whole_warp = 0xffffffff;

/// Room for a value from each thread. A fold ends with a barrier, so all of a kernel's share it.
inline void* team_memory() {
  __shared__ u64 words[supple::Grid::max_block];
  return words;
}

/// `team` is at most a warp.
template <class T, class Combine>
T fold_in_warp(T value, u32 team, Combine combine) {
  for (u32 distance = team / 2; distance > 0; distance /= 2)
    value = combine(value, T(__shfl_xor_sync(whole_warp, ring(value), distance)));
  return value;
}

template <class T, class Combine>
T fold_along_x(T value, Combine combine) {
  if (blockDim.x <= warp_size) return fold_in_warp(value, blockDim.x, combine);
  T* const totals = static_cast<T*>(team_memory());
  const u32 warps = blockDim.x / warp_size;
  T* const ours = totals + threadIdx.y * warps;
  value = fold_in_warp(value, warp_size, combine);
  if (threadIdx.x % warp_size == 0) ours[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = ours[threadIdx.x & (warps - 1)];
  __syncthreads();
  return fold_in_warp(value, warps, combine);
}

template <class T, class Combine>
T fold_along_y(T value, Combine combine) {
  T* const totals = static_cast<T*>(team_memory());
  T* const mine = totals + threadIdx.y * blockDim.x + threadIdx.x;
  *mine = value;
  __syncthreads();
  for (u32 distance = blockDim.y / 2; distance > 0; distance /= 2) {
    if (threadIdx.y < distance) *mine = combine(*mine, mine[distance * blockDim.x]);
    __syncthreads();
  }
  value = totals[threadIdx.x];
  __syncthreads();
  return value;
}

// How work is spread over a GPU's threads.
#pragma once

#include "base/integers.h"
#include "kernels/gpu/language.h"
#include "kernels/gpu/matrix.h"

namespace megalith::gpu {

/// Every kernel of ours is queued here.
template <auto kKernel, RegisterUse kUse = RegisterUse::kGroups, class... Arguments>
void launch_grid(GpuDevice& device, Grid grid, const Arguments&... arguments) {
  if (grid.blocks > INT32_MAX) fail_on_gpu("launch 2^31 blocks");
  queue_kernel<kKernel, kUse>(device, grid, arguments...);
}

__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane() { return thread_in_block() % kWarp; }
__device__ inline int warp_in_block() { return thread_in_block() / kWarp; }
__device__ inline int64_t block_in_grid() { return blockIdx.x; }
__device__ inline int64_t thread_in_grid() { return block_in_grid() * blockDim.x + threadIdx.x; }

template <int kThreadsPerTask, class Body>
__global__ void __launch_bounds__(kBlockThreads) run_tasks(int64_t count, Body body) {
  const int64_t task = thread_in_grid() / kThreadsPerTask;
  if (task < count) body(task);
}

/// Calls `body(task)` for every task below `count`, each in a thread of its own.
template <class Body>
void for_each_thread(GpuDevice& device, int64_t count, const Body& body) {
  launch_grid<run_tasks<1, Body>>(device, {divide_up(count, kBlockThreads)}, count, body);
}

/// The same, with all the lanes of a warp in each task.
template <class Body>
void for_each_warp(GpuDevice& device, int64_t count, const Body& body) {
  launch_grid<run_tasks<kWarp, Body>>(device, {divide_up(count * kWarp, kBlockThreads)}, count,
                                      body);
}

template <class Body>
struct GroupTask {
  int64_t groups_per_row;
  Body body;

  __device__ void operator()(int64_t task) const {
    body(task / groups_per_row, task % groups_per_row * kGroup);
  }
};

/// Calls `body(row, column)` for the start of every group of a matrix of this shape.
template <class Body>
void for_each_group(GpuDevice& device, Shape shape, const Body& body) {
  const int64_t groups = divide_up(shape.columns, kGroup);
  for_each_thread(device, shape.rows * groups, GroupTask<Body>{groups, body});
}

/// Calls `body(column)` for this lane's share of the groups of a row that its warp walks along.
template <class Body>
__device__ void walk_row(int64_t columns, const Body& body) {
  constexpr int64_t kStep = int64_t{kWarp} * kGroup;
  for (int64_t column = int64_t{kGroup} * lane(); column < columns; column += kStep) body(column);
}

/// What a block may have on NVIDIA's GPUs from Ampere on and on Intel Max, static variables
/// included.
inline constexpr int kMaxSharedBytes = 99 * 1024;

/// The memory that a launch requests with Grid::shared_bytes.
template <class Layout>
__device__ Layout& shared_memory() {
  return *static_cast<Layout*>(dynamic_shared());
}

}  // namespace megalith::gpu

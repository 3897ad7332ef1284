// How work is spread over a GPU's threads. Grids and blocks have one dimension, and a block is a
// whole number of warps.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "base/integers.h"
#include "device/cuda/cuda_device.h"
#include "kernels/cuda/matrix.h"

namespace megalith::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kBlockThreads = 256;

struct Grid {
  int64_t blocks = 1;
  int threads = kBlockThreads;
  int shared_bytes = 0;  ///< Of dynamic shared memory.
};

/// Every kernel of ours is queued here.
template <class... Parameters>
void launch_grid(CudaDevice& device, Grid grid, void (*kernel)(Parameters...),
                 std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks > INT32_MAX) check_cuda(cudaErrorInvalidConfiguration, "launch so many blocks");
  if (grid.shared_bytes > 0) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    grid.shared_bytes),
               "give a kernel its shared memory");
  }
  const cudaLaunchConfig_t config = {dim3(grid.blocks), dim3(grid.threads),
                                     static_cast<size_t>(grid.shared_bytes), device.stream()};
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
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
void for_each_thread(CudaDevice& device, int64_t count, const Body& body) {
  launch_grid(device, {divide_up(count, kBlockThreads)}, run_tasks<1, Body>, count, body);
}

/// The same, with all the lanes of a warp in each task.
template <class Body>
void for_each_warp(CudaDevice& device, int64_t count, const Body& body) {
  launch_grid(device, {divide_up(count * kWarp, kBlockThreads)}, run_tasks<kWarp, Body>, count,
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
void for_each_group(CudaDevice& device, Shape shape, const Body& body) {
  const int64_t groups = divide_up(shape.columns, kGroup);
  for_each_thread(device, shape.rows * groups, GroupTask<Body>{groups, body});
}

/// Calls `body(column)` for this lane's share of the groups of a row that its warp walks along.
template <class Body>
__device__ void walk_row(int64_t columns, const Body& body) {
  constexpr int64_t kStep = int64_t{kWarp} * kGroup;
  for (int64_t column = int64_t{kGroup} * lane(); column < columns; column += kStep) body(column);
}

/// What a block may have on every GPU from Ampere on, static variables included.
inline constexpr int kMaxSharedBytes = 99 * 1024;

extern __shared__ uint4 dynamic_shared_memory[];

/// The memory that a launch requests with Grid::shared_bytes.
template <class Layout>
__device__ Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(dynamic_shared_memory);
}

}  // namespace megalith::gpu

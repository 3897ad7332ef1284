// The language of the GPU kernels: a small part of CUDA's, which each vendor's header provides.
//
// Kernels use __global__, __device__, __host__, __forceinline__ and __launch_bounds__; the x of
// threadIdx, blockIdx, blockDim and gridDim; __syncthreads, __shfl_sync, __shfl_xor_sync,
// __ballot_sync and __ffs, with all the lanes of a warp of 32; float2 and float4; and the float
// functions of <cmath>. The vendor's header also defines these:
//
//   Bf16, Half                    The 16-bit types, and round_pair<T>(), which rounds two at once.
//   MEGALITH_SHARED(Type, name)   Declares a variable of a trivial type in shared memory.
//   dynamic_shared()              The memory that a launch requests with Grid::shared_bytes.
//   queue_kernel<kernel>()        A launch.
//   The functions of its instructions.h.
#pragma once

#include <cstdint>

#include "device/gpu/gpu_device.h"

namespace megalith::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kBlockThreads = 256;

/// Grids and blocks have one dimension, and a block is a whole number of warps.
struct Grid {
  int64_t blocks = 1;
  int threads = kBlockThreads;
  int shared_bytes = 0;  ///< Of dynamic shared memory.
};

}  // namespace megalith::gpu

#include "kernels/cuda/language.h"

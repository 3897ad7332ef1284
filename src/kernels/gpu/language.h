// The language of the GPU kernels: a small part of CUDA's, which each vendor's header provides.
//
// Kernels use __global__, __device__, __host__, __forceinline__ and __launch_bounds__; the x of
// threadIdx, blockIdx, blockDim and gridDim; __syncthreads, __shfl_sync, __shfl_xor_sync,
// __ballot_sync and __ffs, with all the lanes of a warp of 32; float2 and float4; and the float
// functions of <cmath>. The vendor's header also defines these:
//
//   Bf16, Half                    The 16-bit types, and round_pair<T>(), which rounds two at once.
//   Accumulator                   The type in which a block sums a pass over a tensor.
//   MEGALITH_SHARED(Type, name)   Declares a variable of a trivial type in shared memory.
//   dynamic_shared()              The memory that a launch requests with Grid::shared_bytes.
//   thread_in_loop()              threadIdx.x, for finding many addresses within a loop.
//   queue_kernel<kernel, use>()   A launch.
//   start_copy(), finish_copies(), store_vector(), fast_exp2() and fast_reciprocal(), as
//   cuda/instructions.h describes them.
//   MEGALITH_HAS_MMA, MEGALITH_HAS_FP8   Whether cuda/mma_tiles.h and cuda/fp8_codes.h apply.
#pragma once

#include <cstdint>

#include "device/gpu/gpu_device.h"

namespace megalith::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kBlockThreads = 256;
inline constexpr int kMaxBlockThreads = 1024;

/// Grids and blocks have one dimension, and a block is a whole number of warps.
struct Grid {
  int64_t blocks = 1;
  int threads = kBlockThreads;
  int shared_bytes = 0;  ///< Of dynamic shared memory.
};

/// What a kernel keeps in its registers.
enum class RegisterUse {
  kGroups,  ///< A few groups of matrix.h.
  kTiles,   ///< The results of tile.h. Its lanes exchange values only within a quad.
};

}  // namespace megalith::gpu

#ifdef SYCL_LANGUAGE_VERSION
#include "kernels/xpu/language.h"
#else
#include "kernels/cuda/language.h"
#endif

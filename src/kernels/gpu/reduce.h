// Reductions without atomics. The order of each depends only on the shape, not on the GPU.
#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/gpu/grid.h"
#include "kernels/launch.h"

namespace megalith::gpu {

struct Plus {
  template <class Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }

  __device__ float2 operator()(float2 a, float2 b) const { return {a.x + b.x, a.y + b.y}; }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return larger(a, b); }
};

/// The value of the lane whose number differs in these bits.
template <class Number>
__device__ Number exchange_lanes(Number value, int bits) {
  if constexpr (std::is_same_v<Number, float2>) {
    return same_bits<float2>(exchange_lanes(same_bits<uint64_t>(value), bits));
  } else {
    return __shfl_xor_sync(kAllLanes, value, bits);
  }
}

/// Combines the values of each kLanes neighbouring lanes, which all get the result.
template <int kLanes = kWarp, class Number, class Operation>
__device__ Number reduce_lanes(Number value, Operation combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, exchange_lanes(value, distance));
  }
  return value;
}

/// Combines the values of all the threads of a block, which all get the result.
template <class Number, class Operation>
__device__ Number reduce_block(Number value, Operation combine) {
  MEGALITH_SHARED(Number[kWarp], of_warps);
  value = reduce_lanes(value, combine);
  if (lane() == 0) of_warps[warp_in_block()] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();  // The next call may write again.
  return value;
}

/// One thread calls `compute()`, and all the threads of its block get the result. For the start of
/// a kernel.
template <class Compute>
__device__ auto once_per_block(const Compute& compute) {
  using Result = decltype(compute());
  struct Words {
    uint32_t of[sizeof(Result) / sizeof(uint32_t)];
  };
  MEGALITH_SHARED(Words, result);  // Shared variables cannot have constructors.
  if (thread_in_block() == 0) result = same_bits<Words>(compute());
  __syncthreads();
  return same_bits<Result>(Words(result));
}

/// The sum of the groups `term(column)` along a row, for all the lanes of the warp that walks it.
template <class Term>
__device__ float sum_row(int64_t columns, const Term& term) {
  float total = 0;
  walk_row(columns, [&](int64_t column) { total += sum(term(column)); });
  return reduce_lanes(total, Plus{});
}

}  // namespace megalith::gpu

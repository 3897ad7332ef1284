// Reductions without atomics. The order of each depends on the shape alone, not on the card.
#pragma once

#include <algorithm>

#include "kernels/cuda/grid.h"
#include "kernels/launch.h"

namespace megalith::gpu {

struct Plus {
  template <class Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines the values of each kLanes neighbouring lanes, which all get the result.
template <int kLanes = kWarp, class Number, class Operation>
__device__ Number reduce_lanes(Number value, Operation combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Combines the values of all the threads of a block, which all get the result.
template <class Number, class Operation>
__device__ Number reduce_block(Number value, Operation combine) {
  __shared__ Number of_warps[kWarp];
  value = reduce_lanes(value, combine);
  if (lane() == 0) of_warps[warp_in_block()] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();  // The next call may write again.
  return value;
}

/// The sum of the groups `term(column)` along a row, for all the lanes of the warp that walks it.
template <class Term>
__device__ float sum_row(int64_t columns, const Term& term) {
  float total = 0;
  walk_row(columns, [&](int64_t column) { total += sum(term(column)); });
  return reduce_lanes(total, Plus{});
}

/// The columns that one block sums: a group for each lane.
inline constexpr int64_t kStripColumns = int64_t{kWarp} * kGroup;

/// Row i of `sums` gets the sum of slab i of the `rows`. A block takes one strip of one slab.
template <class Term>
__global__ void __launch_bounds__(kBlockThreads)
    sum_slabs(int64_t rows, Term term, Matrix<float> sums, bool adds) {
  constexpr int kWarps = kBlockThreads / kWarp;
  __shared__ Group of_warps[kWarps][kWarp];
  const int64_t strips = divide_up(sums.columns, kStripColumns);
  const int64_t slab = block_in_grid() / strips;
  const int64_t column = block_in_grid() % strips * kStripColumns + int64_t{kGroup} * lane();
  const int64_t slab_rows = divide_up(rows, sums.rows);
  const int64_t end = column < sums.columns ? smaller(rows, (slab + 1) * slab_rows) : 0;
  Group total = {};
  for (int64_t row = slab * slab_rows + warp_in_block(); row < end; row += kWarps) {
    total = total + term(row, column);
  }
  of_warps[warp_in_block()][lane()] = total;
  __syncthreads();
  if (warp_in_block() > 0 || column >= sums.columns) return;
  for (int warp = 1; warp < kWarps; ++warp) total = total + of_warps[warp][lane()];
  sums.write(slab, column, total, adds);
}

template <class T>
struct Elements {
  Matrix<T> of;

  __device__ Group operator()(int64_t row, int64_t column) const { return of.load(row, column); }
};

/// Sums the groups `term(row, column)` of a matrix of this shape over its rows. Uses the workspace.
template <class Term>
void sum_columns(CudaDevice& device, Shape shape, const Term& term, const Destination& sums) {
  constexpr int64_t kLeastSlabRows = 64;
  constexpr int64_t kMostSlabs = 256;
  const int64_t strips = divide_up(shape.columns, kStripColumns);
  const int64_t slabs = std::min(divide_up(shape.rows, kLeastSlabRows), kMostSlabs);
  const int64_t stride = round_up(shape.columns, kGroup);
  auto* scratch = static_cast<float*>(device.workspace(slabs * stride * size_of(DType::kF32)));
  const Matrix<float> partial = {scratch, slabs, shape.columns, stride};
  launch_grid(device, {slabs * strips}, sum_slabs<Term>, shape.rows, term, partial, false);
  launch_grid(device, {strips}, sum_slabs<Elements<float>>, slabs, {partial},
              matrix<float>(sums.tensor), sums.adds());
}

}  // namespace megalith::gpu

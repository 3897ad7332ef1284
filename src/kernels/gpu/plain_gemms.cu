// A block takes one tile of one result, and each of its threads a square of that.
#include "kernels/gpu/gemm_table.h"

#include "kernels/gpu/grid.h"

namespace megalith {
namespace {

using namespace gpu;

constexpr int kTileSide = 64;
constexpr int kSquareSide = 4;
constexpr int kSquaresAcross = kTileSide / kSquareSide;
constexpr int kSliceDepth = 16;
static_assert(kSquaresAcross * kSquaresAcross == kBlockThreads);

template <class T>
__device__ Matrix<T> matrix_in(const GemmTable::Matrices& matrices, int index, int64_t rows,
                               int64_t columns) {
  return {static_cast<T*>(matrices.starts[index]), rows, columns, matrices.strides[index]};
}

/// What a tile takes of a or of b for a part of the sum, in shared memory.
struct alignas(kVectorBytes) FactorSlice {
  float values[kSliceDepth][kTileSide + kSquareSide];  // The padding spreads a column over banks.

  /// Neighbouring threads read neighbours in a row. Past the matrix's edges the slice has zeros.
  template <class T>
  __device__ void load(const Matrix<T>& from, bool sums_along_rows, int64_t first, int64_t depth) {
#pragma unroll
    for (int start = 0; start < kSliceDepth * kTileSide; start += kBlockThreads) {
      const int element = start + thread_in_block();
      const int step = sums_along_rows ? element % kSliceDepth : element / kTileSide;
      const int i = sums_along_rows ? element / kSliceDepth : element % kTileSide;
      const int64_t row = sums_along_rows ? first + i : depth + step;
      const int64_t column = sums_along_rows ? depth + step : first + i;
      const bool is_inside = row < from.rows && column < from.columns;
      values[step][i] = is_inside ? static_cast<float>(from.at(row, column)) : 0.0F;
    }
  }
};

template <class T, class Out>
__device__ void multiply_tile(const GemmTable& table, int index, int64_t top, int64_t left) {
  MEGALITH_SHARED(FactorSlice, of_a);
  MEGALITH_SHARED(FactorSlice, of_b);
  const auto [m, n, k] = table.sizes[index];
  const bool transpose_a = table.form == GemmTable::Form::kTN;
  const bool transpose_b = table.form == GemmTable::Form::kNT;
  const auto a = matrix_in<T>(table.a, index, transpose_a ? k : m, transpose_a ? m : k);
  const auto b = matrix_in<T>(table.b, index, transpose_b ? n : k, transpose_b ? k : n);
  const int down = thread_in_block() / kSquaresAcross * kSquareSide;
  const int across = thread_in_block() % kSquaresAcross * kSquareSide;

  float sums[kSquareSide * kSquareSide] = {};
  for (int64_t depth = 0; depth < k; depth += kSliceDepth) {
    of_a.load(a, !transpose_a, top, depth);
    of_b.load(b, transpose_b, left, depth);
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kSliceDepth; ++step) {
#pragma unroll
      for (int i = 0; i < kSquareSide * kSquareSide; ++i) {
        sums[i] +=
            of_a.values[step][down + i / kSquareSide] * of_b.values[step][across + i % kSquareSide];
      }
    }
    __syncthreads();
  }

  const auto c = matrix_in<Out>(table.c, index, m, n);
  const auto addend = matrix_in<Out>(table.addend, index, m, n);
#pragma unroll
  for (int i = 0; i < kSquareSide * kSquareSide; ++i) {
    const int64_t row = top + down + i / kSquareSide;
    const int64_t column = left + across + i % kSquareSide;
    if (row >= m || column >= n) continue;
    if (table.has_addend) sums[i] += static_cast<float>(addend.at(row, column));
    c.at(row, column) = static_cast<Out>(sums[i]);
  }
}

/// Blocks beyond the last tile do nothing.
template <class T, class Out>
__global__ void __launch_bounds__(kBlockThreads)
    multiply_tiles(GemmTable table, int64_t tiles_across) {
  int64_t top = block_in_grid() / tiles_across * kTileSide;
  for (int index = 0; index < table.count; ++index) {
    const int64_t rows = round_up(table.sizes[index].m, kTileSide);
    if (top < rows)
      return multiply_tile<T, Out>(table, index, top, block_in_grid() % tiles_across * kTileSide);
    top -= rows;
  }
}

}  // namespace

void launch_plain_gemms(GpuDevice& device, const GemmTable& table, Shape all_results) {
  const int64_t most_tiles_down = all_results.rows / kTileSide + table.count;
  const int64_t tiles_across = divide_up(all_results.columns, kTileSide);
  with_type(table.type, [&]<class T>(T) {
    const Grid grid = {most_tiles_down * tiles_across};
    if (table.form == GemmTable::Form::kTN)
      return launch_grid<multiply_tiles<T, float>>(device, grid, table, tiles_across);
    launch_grid<multiply_tiles<T, T>>(device, grid, table, tiles_across);
  });
}

}  // namespace megalith

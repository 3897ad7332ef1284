// GEMMs of tiles of 64 rows by a block of four warps: in plain fp32, unless the vendor's matrix
// instructions take over for a type. Operands lie in shared memory, and results stay in registers.
#pragma once

#include "kernels/gpu/grid.h"

namespace megalith::gpu {

inline constexpr int kTile = 64;
inline constexpr int kTileThreads = 128;

/// Lanes that hold parts of the same two rows of a result.
inline constexpr int kQuad = 4;

/// Whether every row is made of whole, aligned vectors.
template <class T>
__device__ bool has_whole_vectors(const Matrix<T>& x) {
  return is_vector_aligned(x.data) &&
         ((x.stride | x.columns) & (kVectorBytes / sizeof(T) - 1)) == 0;
}

template <class T, int kWidth>
struct alignas(kVectorBytes) Tile {
  static constexpr int kVector = kVectorBytes / sizeof(T);

  /// The padding puts the rows that a warp reads together into different banks.
  T values[kTile][kWidth + kVector];

  /// Starts to copy the top left corner of a matrix, with zeros where the matrix is smaller.
  __device__ __forceinline__ void start_load(const Matrix<T>& from) {
    if (!has_whole_vectors(from)) return load_elements(from);
    constexpr int kPerRow = kWidth / kVector;
    constexpr int kRowsAtOnce = kTileThreads / kPerRow;
    const int thread = thread_in_loop();
    const int first = thread / kPerRow;
    const int column = thread % kPerRow * kVector;
    const int rows_left = column < from.columns ? static_cast<int>(from.rows) - first : 0;
    const T* source = &from.at(first, column);
#pragma unroll
    for (int row = 0; row < kTile; row += kRowsAtOnce) {
      start_copy(&values[first + row][column], source, row < rows_left);
      source += kRowsAtOnce * from.stride;
    }
  }

 private:
  __device__ __forceinline__ void load_elements(const Matrix<T>& from) {
    const int thread = thread_in_loop();
    const int column = thread % kWidth;
    const int rows = column < from.columns ? static_cast<int>(from.rows) : 0;
#pragma unroll 1
    for (int row = thread / kWidth; row < kTile; row += kTileThreads / kWidth)
      values[row][column] = row < rows ? from.at(row, column) : T{};
  }
};

/// After this, every thread sees all that the block has loaded or written to shared memory.
__device__ inline void finish_loads() {
  finish_copies();
  __syncthreads();
}

/// One of the elements that a thread holds of a result, as the tensor cores lay it out: a warp has
/// 16 rows, and a thread has two neighbours from each of two rows in every block of 8 columns.
struct FragmentIndex {
  int block, slot;
  int thread = thread_in_block();

  /// 0 for the upper of the thread's rows, and 1 for the lower.
  __device__ int side() const { return slot / 2; }
  __device__ static int row_of(int side, int thread = thread_in_block()) {
    return thread / kWarp * 16 + side * 8 + thread % kWarp / kQuad;
  }
  __device__ int row() const { return row_of(side(), thread); }
  /// From the thread's first column.
  __device__ int offset() const { return block * 8 + slot % 2; }
  __device__ int column() const { return thread % kWarp % kQuad * 2 + offset(); }
};

/// Calls `body(index)` for each element that this thread holds of a result of this width. All
/// the lanes of a warp must call it.
template <int kWidth = kTile, class Body>
__device__ __forceinline__ void for_each_element(const Body& body) {
  const int thread = thread_in_loop();
#pragma unroll
  for (int i = 0; i < kWidth / 2; ++i) body(FragmentIndex{i / 4, i % 4, thread});
}

/// A thread's share of a result of 64 rows.
template <int kWidth>
struct TileSums {
  static constexpr int kBlocks = kWidth / 8;

  float values[kBlocks][4] = {};

  __device__ float& operator[](FragmentIndex element) {
    return values[element.block][element.slot];
  }
  __device__ float operator[](FragmentIndex element) const {
    return values[element.block][element.slot];
  }

  /// Writes factor * sums to the top left corner of a matrix, as far as the matrix reaches.
  template <class T>
  __device__ __forceinline__ void store(const Matrix<T>& to, float factor = 1) const {
    const bool in_pairs = sizeof(T) == 2 && has_whole_vectors(to);
    const int first = FragmentIndex{}.column();
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      T* row = &to.at(FragmentIndex::row_of(side), first);
      const int count =
          FragmentIndex::row_of(side) < to.rows ? static_cast<int>(to.columns) - first : 0;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const int at = block * 8;
        const float low = values[block][2 * side] * factor;
        const float high = values[block][2 * side + 1] * factor;
        if (in_pairs && at < count)
          *reinterpret_cast<uint32_t*>(row + at) = pack_pair<T>(low, high);
        if (!in_pairs && at < count) row[at] = static_cast<T>(low);
        if (!in_pairs && at + 1 < count) row[at + 1] = static_cast<T>(high);
      }
    }
  }
};

using SquareSums = TileSums<kTile>;

/// Four neighbours in a row of a tile.
template <class T>
__device__ float4 load_four(const T* first) {
  if constexpr (std::is_same_v<T, float>) {
    return *reinterpret_cast<const float4*>(first);
  } else {
    const uint64_t bits = *reinterpret_cast<const uint64_t*>(first);
    const Group x =
        Packed<T>{{static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)}}.unpack();
    return {x[0], x[1], x[2], x[3]};
  }
}

/// sums += a · bᵀ
template <class T, int kWidth>
__device__ __forceinline__ void accumulate_gemm_transposed(SquareSums& sums,
                                                           const Tile<T, kWidth>& a,
                                                           const Tile<T, kWidth>& b) {
#pragma unroll 1
  for (int k = 0; k < kWidth; k += 4) {
    for_each_element([&](FragmentIndex element) {
      const float4 left = load_four(&a.values[element.row()][k]);
      const float4 right = load_four(&b.values[element.column()][k]);
      sums[element] =
          sums[element] + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
    });
  }
}

/// sums += a · b. A row of `a` is spread over a quad, whose lanes take turns to hand their part to
/// the others.
template <class T, int kWidth>
__device__ __forceinline__ void accumulate_gemm(TileSums<kWidth>& sums, const SquareSums& a,
                                                const Tile<T, kWidth>& b) {
#pragma unroll 1
  for (int source_lane = 0; source_lane < kQuad; ++source_lane) {
    const int giver = lane() / kQuad * kQuad + source_lane;
#pragma unroll
    for (int i = 0; i < SquareSums::kBlocks * 2; ++i) {
      const int block = i / 2;
      const int slot = i % 2;
      const float left[2] = {__shfl_sync(kAllLanes, a.values[block][slot], giver),
                             __shfl_sync(kAllLanes, a.values[block][slot + 2], giver)};
      const T* right = b.values[block * 8 + source_lane * 2 + slot];
      for_each_element<kWidth>([&](FragmentIndex element) {
        sums[element] += left[element.side()] * static_cast<float>(right[element.column()]);
      });
    }
  }
}

}  // namespace megalith::gpu

#if MEGALITH_HAS_MMA
#include "kernels/cuda/mma_tiles.h"
#endif

// Products of 64 x 64 tiles by a block of four warps: on the tensor cores for the 16-bit types, and
// in plain fp32 for floats. Operands lie in shared memory, and results stay in registers.
#pragma once

#include "kernels/cuda/grid.h"
#include "kernels/cuda/instructions.h"

namespace megalith::gpu {

inline constexpr int kTile = 64;
inline constexpr int kTileThreads = 128;

/// Lanes that hold parts of the same two rows of a result.
inline constexpr int kQuad = 4;

template <class T>
struct alignas(kVectorBytes) Tile {
  static constexpr int kVector = kVectorBytes / sizeof(T);

  /// The padding puts the rows that a warp reads together into different banks.
  T values[kTile][kTile + kVector];

  /// Starts to copy the top left corner of a matrix, with zeros where the matrix is smaller.
  __device__ void start_load(const Matrix<T>& from) {
    constexpr int kPerRow = kTile / kVector;
#pragma unroll 1
    for (int i = thread_in_block(); i < kTile * kPerRow; i += kTileThreads) {
      const int row = i / kPerRow;
      const int column = i % kPerRow * kVector;
      const int64_t count = row < from.rows ? from.columns - column : 0;
      T* to = &values[row][column];
      if (count <= 0) {
        *reinterpret_cast<uint4*>(to) = {};
      } else if (count >= kVector && is_vector_aligned(&from.at(row, column))) {
        start_copy(to, &from.at(row, column));
      } else {
        for (int j = 0; j < kVector; ++j) to[j] = j < count ? from.at(row, column + j) : T(0.0F);
      }
    }
  }
};

/// After this, every thread sees all that the block has loaded or written to shared memory.
__device__ inline void finish_loads() {
  finish_copies();
  __syncthreads();
}

/// A thread's share of a 64 x 64 result, as the tensor cores lay it out: a warp has 16 rows, and
/// a thread has two neighbours from each of two rows in every block of 8 columns.
struct TileSums {
  static constexpr int kBlocks = kTile / 8;

  float values[kBlocks][4] = {};

  /// `half` is 0 for the upper of the thread's rows, and 1 for the lower.
  __device__ static int row(int half) { return warp_in_block() * 16 + half * 8 + lane() / kQuad; }
  __device__ static int first_column(int block) { return block * 8 + lane() % kQuad * 2; }

  struct Place {
    int block, slot;

    __device__ int half() const { return slot / 2; }
    __device__ int row() const { return TileSums::row(half()); }
    __device__ int column() const { return first_column(block) + slot % 2; }
  };

  __device__ float& operator[](Place place) { return values[place.block][place.slot]; }
  __device__ float operator[](Place place) const { return values[place.block][place.slot]; }

  /// Writes factor * sums to the top left corner of a matrix, as far as the matrix reaches.
  template <class T>
  __device__ void store(const Matrix<T>& to, float factor = 1) const;
};

/// Calls `body(place)` for each element that this thread holds of a result.
template <class Body>
__device__ __forceinline__ void for_each_place(const Body& body) {
#pragma unroll
  for (int i = 0; i < TileSums::kBlocks * 4; ++i) body(TileSums::Place{i / 4, i % 4});
}

template <class T>
__device__ __forceinline__ void TileSums::store(const Matrix<T>& to, float factor) const {
  for_each_place([&](Place place) {
    if (place.row() >= to.rows || place.column() >= to.columns) return;
    to.at(place.row(), place.column()) = static_cast<T>((*this)[place] * factor);
  });
}

template <class T>
__device__ uint32_t pack(T low, T high) {
  const T pair[2] = {low, high};
  uint32_t bits;
  memcpy(&bits, pair, sizeof bits);
  return bits;
}

template <class T>
__device__ uint32_t pair_at(const Tile<T>& tile, int row, int column) {
  return *reinterpret_cast<const uint32_t*>(&tile.values[row][column]);
}

/// sums += a · bᵀ
template <class T>
__device__ __forceinline__ void add_product_transposed(TileSums& sums, const Tile<T>& a,
                                                       const Tile<T>& b) {
  const int upper = TileSums::row(0);
  const int lower = TileSums::row(1);
#pragma unroll
  for (int step = 0; step < TileSums::kBlocks; step += 2) {
    const int k = TileSums::first_column(step);
    const uint32_t left[4] = {pair_at(a, upper, k), pair_at(a, lower, k), pair_at(a, upper, k + 8),
                              pair_at(a, lower, k + 8)};
#pragma unroll
    for (int block = 0; block < TileSums::kBlocks; ++block) {
      const int n = block * 8 + lane() / kQuad;
      const uint32_t right[2] = {pair_at(b, n, k), pair_at(b, n, k + 8)};
      multiply_fragments<T>(sums.values[block], left, right);
    }
  }
}

__device__ __forceinline__ void add_product_transposed(TileSums& sums, const Tile<float>& a,
                                                       const Tile<float>& b) {
#pragma unroll 1
  for (int k = 0; k < kTile; k += Tile<float>::kVector) {
    for_each_place([&](TileSums::Place place) {
      const float4 left = *reinterpret_cast<const float4*>(&a.values[place.row()][k]);
      const float4 right = *reinterpret_cast<const float4*>(&b.values[place.column()][k]);
      sums[place] =
          sums[place] + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
    });
  }
}

/// sums += a · b, with a rounded to T. Two blocks of a result are laid out like one left operand.
template <class T>
__device__ __forceinline__ void add_product(TileSums& sums, const TileSums& a, const Tile<T>& b) {
#pragma unroll
  for (int step = 0; step < TileSums::kBlocks; step += 2) {
    const int k = TileSums::first_column(step);
    const auto rounded = [&](int block, int slot) {
      return pack(static_cast<T>(a.values[block][slot]), static_cast<T>(a.values[block][slot + 1]));
    };
    const uint32_t left[4] = {rounded(step, 0), rounded(step, 2), rounded(step + 1, 0),
                              rounded(step + 1, 2)};
#pragma unroll
    for (int block = 0; block < TileSums::kBlocks; ++block) {
      const int n = block * 8 + lane() / kQuad;
      const uint32_t right[2] = {pack(b.values[k][n], b.values[k + 1][n]),
                                 pack(b.values[k + 8][n], b.values[k + 9][n])};
      multiply_fragments<T>(sums.values[block], left, right);
    }
  }
}

/// A row of `a` is spread over a quad, whose lanes take turns to hand their part to the others.
__device__ __forceinline__ void add_product(TileSums& sums, const TileSums& a,
                                            const Tile<float>& b) {
#pragma unroll 1
  for (int turn = 0; turn < kQuad; ++turn) {
    const int giver = lane() / kQuad * kQuad + turn;
#pragma unroll
    for (int i = 0; i < TileSums::kBlocks * 2; ++i) {
      const int block = i / 2;
      const int slot = i % 2;
      const float left[2] = {__shfl_sync(kAllLanes, a.values[block][slot], giver),
                             __shfl_sync(kAllLanes, a.values[block][slot + 2], giver)};
      const float* right = b.values[block * 8 + turn * 2 + slot];
      for_each_place([&](TileSums::Place place) {
        sums[place] += left[place.half()] * right[place.column()];
      });
    }
  }
}

}  // namespace megalith::gpu

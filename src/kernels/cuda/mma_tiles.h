// The GEMMs of kernels/gpu/tile.h on the tensor cores, for the 16-bit types. Only that header
// includes this one.
#pragma once

namespace megalith::gpu {

/// Adds to two neighbouring blocks of a result, whose right operands were loaded together.
template <class T, int kWidth>
__device__ __forceinline__ void multiply_two_blocks(TileSums<kWidth>& sums, int block,
                                                    const uint32_t (&left)[4],
                                                    const uint32_t (&right)[4]) {
  multiply_fragments<T>(sums.values[block], left, {right[0], right[1]});
  multiply_fragments<T>(sums.values[block + 1], left, {right[2], right[3]});
}

template <class T, int kWidth>
  requires(sizeof(T) == 2)
__device__ __forceinline__ void accumulate_gemm_transposed(SquareSums& sums,
                                                           const Tile<T, kWidth>& a,
                                                           const Tile<T, kWidth>& b) {
  // Of a 16 x 16 square, a's four matrices go down and then across, and b's across and then down.
  const int a_row = warp_in_block() * 16 + lane() % 16;
  const int a_column = lane() / 16 * 8;
  const int b_row = lane() / 16 * 8 + lane() % 8;
  const int b_column = lane() / 8 % 2 * 8;
#pragma unroll
  for (int k = 0; k < kWidth; k += 16) {
    uint32_t left[4];
    load_fragments</*kTransposed=*/false>(left, &a.values[a_row][k + a_column]);
#pragma unroll
    for (int block = 0; block < SquareSums::kBlocks; block += 2) {
      uint32_t right[4];
      load_fragments</*kTransposed=*/false>(right, &b.values[block * 8 + b_row][k + b_column]);
      multiply_two_blocks<T>(sums, block, left, right);
    }
  }
}

/// It rounds `a` to T. Two blocks of a result are laid out like one left operand.
template <class T, int kWidth>
  requires(sizeof(T) == 2)
__device__ __forceinline__ void accumulate_gemm(TileSums<kWidth>& sums, const SquareSums& a,
                                                const Tile<T, kWidth>& b) {
  const int b_row = lane() % 16;
  const int b_column = lane() / 16 * 8;
#pragma unroll
  for (int step = 0; step < SquareSums::kBlocks; step += 2) {
    const auto rounded = [&](int block, int slot) {
      return pack_pair<T>(a.values[block][slot], a.values[block][slot + 1]);
    };
    const uint32_t left[4] = {rounded(step, 0), rounded(step, 2), rounded(step + 1, 0),
                              rounded(step + 1, 2)};
#pragma unroll
    for (int block = 0; block < TileSums<kWidth>::kBlocks; block += 2) {
      uint32_t right[4];
      load_fragments</*kTransposed=*/true>(right,
                                           &b.values[step * 8 + b_row][block * 8 + b_column]);
      multiply_two_blocks<T>(sums, block, left, right);
    }
  }
}

}  // namespace megalith::gpu

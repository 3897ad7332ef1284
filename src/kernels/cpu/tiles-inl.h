// The micro-kernel of every CPU GEMM, including attention's, and the packing of its operands.
// Highway includes this file once for each instruction set.
#if defined(MEGALITH_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEGALITH_TILES_INL
#undef MEGALITH_TILES_INL
#else
#define MEGALITH_TILES_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {

/// The columns of a tile: two vectors.
inline constexpr int64_t kPanel = 2 * kLanes;
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

/// out = start + bias + a · b, for a panel of kPanel columns. Each element is summed in the order
/// of the depth, whichever tile it falls in, so the result does not depend on the threads.
struct PanelGemm {
  int64_t depth = 0;
  const float* a = nullptr;  ///< Element (i, p) is a[i * a_row + p * a_step].
  int64_t a_row = 0;
  int64_t a_step = 0;
  const float* b = nullptr;  ///< [depth, kPanel]
  int64_t b_stride = kPanel;
  float* out = nullptr;
  int64_t out_stride = kPanel;
  const float* start = nullptr;  ///< Optional; may be out.
  int64_t start_stride = kPanel;
  const float* bias = nullptr;  ///< Optional, for every row.
};

/// With `Vectors` 1 it writes only the left half of the panel.
template <int Rows, int Vectors = 2>
HWY_INLINE void multiply_tile(const PanelGemm& gemm, int64_t first_row) {
  Floats left[Rows];
  Floats right[Rows];
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i) left[i] = right[i] = splat(0);

  const float* a = gemm.a + first_row * gemm.a_row;
  const float* b = gemm.b;
#pragma GCC unroll 2
  for (int64_t p = 0; p < gemm.depth; ++p, a += gemm.a_step, b += gemm.b_stride) {
    const Floats b_left = load(b);
    const Floats b_right = load(b + kLanes);
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Floats factor = splat(a[i * gemm.a_row]);
      left[i] = hn::MulAdd(factor, b_left, left[i]);
      right[i] = hn::MulAdd(factor, b_right, right[i]);
    }
  }

#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i) {
    for (const float* addend :
         {gemm.bias, gemm.start ? gemm.start + (first_row + i) * gemm.start_stride : nullptr}) {
      if (addend == nullptr) continue;
      left[i] += load(addend);
      right[i] += load(addend + kLanes);
    }
    float* out = gemm.out + (first_row + i) * gemm.out_stride;
    store(left[i], out);
    if constexpr (Vectors == 2) store(right[i], out + kLanes);
  }
}

/// Covers rows `first` to `end` with tiles of `Rows`, and what remains with smaller ones.
template <int Rows, int Vectors = 2>
HWY_INLINE void multiply_panel(const PanelGemm& gemm, int64_t first, int64_t end) {
  for (; first + Rows <= end; first += Rows) multiply_tile<Rows, Vectors>(gemm, first);
  if constexpr (Rows > 1) multiply_panel<(Rows > 4 ? 4 : Rows / 2), Vectors>(gemm, first, end);
}

/// to[j][i] = from[i][j], for four rows i and `columns` columns j.
HWY_INLINE void transpose_four_rows(const float* const* from, int64_t columns, float* to,
                                    int64_t to_stride) {
  int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr hn::Full128<float> kFour;
  for (; j + 4 <= columns; j += 4) {
    const auto a = hn::LoadU(kFour, from[0] + j);
    const auto b = hn::LoadU(kFour, from[1] + j);
    const auto c = hn::LoadU(kFour, from[2] + j);
    const auto d = hn::LoadU(kFour, from[3] + j);
    const auto ac_low = hn::InterleaveLower(kFour, a, c);
    const auto bd_low = hn::InterleaveLower(kFour, b, d);
    const auto ac_high = hn::InterleaveUpper(kFour, a, c);
    const auto bd_high = hn::InterleaveUpper(kFour, b, d);
    hn::StoreU(hn::InterleaveLower(kFour, ac_low, bd_low), kFour, to + j * to_stride);
    hn::StoreU(hn::InterleaveUpper(kFour, ac_low, bd_low), kFour, to + (j + 1) * to_stride);
    hn::StoreU(hn::InterleaveLower(kFour, ac_high, bd_high), kFour, to + (j + 2) * to_stride);
    hn::StoreU(hn::InterleaveUpper(kFour, ac_high, bd_high), kFour, to + (j + 3) * to_stride);
  }
#endif
  for (; j < columns; ++j) {
    for (int i = 0; i < 4; ++i) to[j * to_stride + i] = from[i][j];
  }
}

/// Writes a box of at most kPanel rows as the panel [box columns, kPanel], padded with zeros.
inline void pack_transposed(const Tensor& from, const Box& box, float* panel) {
  constexpr int64_t kRun = 128;
  const auto [rows, columns] = box.shape;
  if (rows < kPanel) std::fill_n(panel, columns * kPanel, 0.0F);
  float spare[4][kRun];
  for (int64_t i = 0; i < rows; i += 4) {
    const int64_t present = std::min<int64_t>(4, rows - i);
    for (int64_t j = 0; j < columns; j += kRun) {
      const int64_t count = std::min(kRun, columns - j);
      const float* four[4] = {};
      for (int64_t r = 0; r < present; ++r) {
        four[r] = Row(from, box.row + i + r, box.column + j, count).as_floats(spare[r]);
      }
      float* to = panel + j * kPanel + i;
      if (present == 4) {
        transpose_four_rows(four, count, to, kPanel);
        continue;
      }
      for (int64_t r = 0; r < present; ++r) {
        for (int64_t c = 0; c < count; ++c) to[c * kPanel + r] = four[r][c];
      }
    }
  }
}

}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

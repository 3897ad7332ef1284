// Found ahead of src/kernels/cuda/instructions.h: the same instructions on the host.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "fibers.h"

namespace megalith::gpu {

/// In vectors, since the attention tests spend much of their time here.
inline float dot_of_sixteen(const float* a, const float* b) {
  using Four [[gnu::vector_size(16)]] = float;
  Four x[4];
  Four y[4];
  std::memcpy(x, a, sizeof x);
  std::memcpy(y, b, sizeof y);
  const Four sums = (x[0] * y[0] + x[1] * y[1]) + (x[2] * y[2] + x[3] * y[3]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// mma.m16n8k16, whose fragments are placed as in CUTLASS's table for that instruction.
template <class T>
void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  struct Operands {
    float a[16][16];
    float b_transposed[8][16];
  };
  const auto element = [](const uint32_t* registers, int i) {
    const auto bits = static_cast<uint16_t>(registers[i / 2] >> (i % 2 * 16));
    T value;
    std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
    return static_cast<float>(value);
  };
  const unsigned group = emulation::position.thread.x % emulation::kLanes >> 2;
  const unsigned in_group = emulation::position.thread.x % 4;
  const Operands& all = emulation::meet<Operands>([&](Operands& operands, unsigned /*lane*/) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      operands.a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(a, i);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      operands.b_transposed[group][in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)] = element(b, i);
    }
  });
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    c[i] +=
        dot_of_sixteen(all.a[i < 2 ? group : group + 8], all.b_transposed[in_group * 2 + (i & 1)]);
}

struct alignas(16) SixteenBytes {
  uint16_t halves[8];
};

/// ldmatrix.m8n8.x4, whose fragments are placed as in CUTLASS's tables for its two forms.
template <bool kTransposed>
void load_fragments(uint32_t (&to)[4], const void* row) {
  const unsigned group = emulation::position.thread.x % emulation::kLanes >> 2;
  const size_t first = size_t{2} * (emulation::position.thread.x % 4);
  const auto& rows = emulation::values_of_lanes(*static_cast<const SixteenBytes*>(row));
  for (size_t i = 0; i < 4; ++i) {
    const auto element = [&](size_t along) -> uint32_t {
      return kTransposed ? rows[8 * i + along].halves[group] : rows[8 * i + group].halves[along];
    };
    to[i] = element(first) | element(first + 1) << 16;
  }
}

/// A copy may land at any time from its start until its thread waits for it. So its destination is
/// NaN for all that time, which shows both a read that is too early and one that is too late.
inline auto& unfinished_copies() {
  static std::vector<std::pair<SixteenBytes*, const SixteenBytes*>> of_threads[1024];
  return of_threads[emulation::position.thread.x];
}

inline void start_copy(void* to, const void* from, bool exists) {
  static constexpr SixteenBytes kZeros = {};
  std::memset(to, 0xff, sizeof(SixteenBytes));
  unfinished_copies().emplace_back(static_cast<SixteenBytes*>(to),
                                   exists ? static_cast<const SixteenBytes*>(from) : &kZeros);
}

inline void finish_copies() {
  for (const auto& [to, from] : unfinished_copies()) *to = *from;
  unfinished_copies().clear();
}

inline void store_vector(void* to, const uint32_t* words) {
  SixteenBytes bytes;
  std::memcpy(&bytes, words, sizeof bytes);
  *static_cast<SixteenBytes*>(to) = bytes;
}

/// An approximate instruction's result: 0 if it is subnormal, and otherwise one unit in the last
/// place off, upwards or downwards. Powers of two are exact.
inline float approximated(float rounded, bool upwards) {
  if (std::fpclassify(rounded) == FP_SUBNORMAL) return std::copysign(0.0F, rounded);
  const auto bits = std::bit_cast<uint32_t>(rounded);
  if (!std::isnormal(rounded) || (bits & 0x7fffff) == 0) return rounded;
  return std::bit_cast<float>(upwards ? bits + 1 : bits - 1);
}

inline float fast_exp2(float x) {
  return approximated(std::exp2(x), (std::bit_cast<uint32_t>(x) & 1) != 0);
}

/// The farther of the two neighbours of 1 / x.
inline float fast_reciprocal(float x) {
  const float rounded = 1 / x;
  return approximated(rounded, double{rounded} * x < 1);
}

}  // namespace megalith::gpu

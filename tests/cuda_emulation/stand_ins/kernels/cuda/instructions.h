// Found ahead of src/kernels/cuda/instructions.h: the same instructions on the host.
#pragma once

#include <cstdint>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "fibers.h"

namespace megalith::gpu {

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
    for (int i = 0; i < 8; ++i) {
      const unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      operands.a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(a, i);
    }
    for (int i = 0; i < 4; ++i) {
      operands.b_transposed[group][in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)] = element(b, i);
    }
  });
  for (int i = 0; i < 4; ++i) {
    const float* row = all.a[i < 2 ? group : group + 8];
    c[i] += std::transform_reduce(row, row + 16, all.b_transposed[in_group * 2 + (i & 1)], 0.0F);
  }
}

struct alignas(16) SixteenBytes {
  unsigned char bytes[16];
};

/// A thread's copies happen only when it waits for them.
inline auto& unfinished_copies() {
  static std::vector<std::pair<SixteenBytes*, const SixteenBytes*>> of_threads[1024];
  return of_threads[emulation::position.thread.x];
}

inline void start_copy(void* to, const void* from) {
  unfinished_copies().emplace_back(static_cast<SixteenBytes*>(to),
                                   static_cast<const SixteenBytes*>(from));
}

inline void finish_copies() {
  for (const auto& [to, from] : std::exchange(unfinished_copies(), {})) *to = *from;
}

}  // namespace megalith::gpu

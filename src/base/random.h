// Counter-based random numbers: each is a pure function of a stream and a position in it. There is
// no state to save, and nothing depends on the order in which threads or ranks draw.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/host_device.h"

namespace megalith {

/// Names an independent stream; make one with random_stream() of base/hash.h.
struct RandomStream {
  uint64_t key = 0;
};

struct RandomBits {
  uint32_t words[4];
};

/// Philox 4x32, of Salmon and others (2011). Seven rounds are the fewest that pass BigCrush.
struct Philox {
  static constexpr uint32_t kRounds = 7;
  static constexpr uint32_t kFirstFactor = 0xD2511F53;
  static constexpr uint32_t kSecondFactor = 0xCD9E8D57;
  static constexpr uint32_t kLowKeyStep = 0x9E3779B9;
  static constexpr uint32_t kHighKeyStep = 0xBB67AE85;
};

/// The 128 random bits for a 128-bit counter.
MEGALITH_HOST_DEVICE inline RandomBits random_bits(RandomStream stream, uint64_t high,
                                                   uint64_t low) {
  const auto lower = [](uint64_t pair) { return static_cast<uint32_t>(pair); };
  const auto upper = [](uint64_t pair) { return static_cast<uint32_t>(pair >> 32); };
  RandomBits bits = {{lower(low), upper(low), lower(high), upper(high)}};
#ifndef __CUDACC__
#pragma GCC unroll 7
#endif
  for (uint32_t round = 0; round < Philox::kRounds; ++round) {
    const uint64_t first = uint64_t{bits.words[0]} * Philox::kFirstFactor;
    const uint64_t second = uint64_t{bits.words[2]} * Philox::kSecondFactor;
    const uint32_t low_key = lower(stream.key) + round * Philox::kLowKeyStep;
    const uint32_t high_key = upper(stream.key) + round * Philox::kHighKeyStep;
    bits = {{upper(second) ^ bits.words[1] ^ low_key, lower(second),
             upper(first) ^ bits.words[3] ^ high_key, lower(first)}};
  }
  return bits;
}

/// Uniform in the open interval (0, 1).
MEGALITH_HOST_DEVICE inline float unit_interval(uint32_t word) {
  return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F;
}

struct FourNormals {
  float values[4];
};

/// Numbers 4 * group to 4 * group + 3 of a standard normal sequence, by Box and Muller's method.
MEGALITH_HOST_DEVICE inline FourNormals random_normals(RandomStream stream, uint64_t group) {
  const RandomBits bits = random_bits(stream, 0, group);
  FourNormals normals{};
  for (int i = 0; i < 4; i += 2) {
    const float radius = sqrtf(-2.0F * logf(unit_interval(bits.words[i])));
    const float angle = 6.2831853F * unit_interval(bits.words[i + 1]);
    normals.values[i] = radius * cosf(angle);
    normals.values[i + 1] = radius * sinf(angle);
  }
  return normals;
}

}  // namespace megalith

// Random numbers as pure functions of a stream and a place in it. There is no state to save, and
// nothing depends on the order in which threads or ranks ask.
#pragma once

#include <Random123/philox.h>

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

/// The 128 bits at a 128-bit place. Seven rounds are the fewest with which Philox passes BigCrush.
MEGALITH_HOST_DEVICE inline RandomBits random_bits(RandomStream stream, uint64_t high,
                                                   uint64_t low) {
  const philox4x32_ctr_t counter = {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
                                     static_cast<uint32_t>(high),
                                     static_cast<uint32_t>(high >> 32)}};
  const philox4x32_key_t key = {
      {static_cast<uint32_t>(stream.key), static_cast<uint32_t>(stream.key >> 32)}};
  const philox4x32_ctr_t bits = philox4x32_R(7, counter, key);
  return {{bits.v[0], bits.v[1], bits.v[2], bits.v[3]}};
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

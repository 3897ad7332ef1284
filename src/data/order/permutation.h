// A random order of the numbers below `size` that takes no memory and no time to set up.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/random.h"

namespace megalith {

/// A Feistel network over the next power of two, repeated until its result is below `size`.
class Permutation {
 public:
  /// Each `number` of a stream is an independent order.
  Permutation(int64_t size, RandomStream stream, int64_t number) : size_(size) {
    const int bits = std::max<int>(std::bit_width(size_ - 1), kMinBits);
    low_bits_ = bits / 2;
    low_mask_ = (uint64_t{1} << low_bits_) - 1;
    high_mask_ = (uint64_t{1} << (bits - low_bits_)) - 1;
    const RandomBits key = random_bits(stream, 0, number);
    key_ = uint64_t{key.words[0]} << 32 | key.words[1];
  }

  int64_t operator[](int64_t index) const {
    uint64_t value = encrypt(index);
    while (value >= size_) value = encrypt(value);
    return static_cast<int64_t>(value);
  }

 private:
  // Halves of one or two bits mix too slowly for the few rounds.
  static constexpr int kMinBits = 6;
  static constexpr uint64_t kRounds = 6;

  uint64_t encrypt(uint64_t value) const {
    uint64_t low = value & low_mask_;
    uint64_t high = value >> low_bits_;
    for (uint64_t round = 0; round < kRounds; round += 2) {
      high ^= scramble(low, round) & high_mask_;
      low ^= scramble(high, round + 1) & low_mask_;
    }
    return high << low_bits_ | low;
  }

  /// The output function of SplitMix64.
  uint64_t scramble(uint64_t half, uint64_t round) const {
    uint64_t bits = key_ + (half * kRounds + round) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  uint64_t size_;
  int low_bits_;
  uint64_t low_mask_;
  uint64_t high_mask_;
  uint64_t key_;
};

}  // namespace megalith

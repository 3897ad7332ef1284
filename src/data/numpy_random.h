// The numbers of NumPy's `RandomState`, on which Megatron's samples depend. Unlike the standard
// library's distributions, they are the same on every machine.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <utility>

namespace megalith {

class NumpyRandom {
 public:
  /// Only the low 32 bits count.
  explicit NumpyRandom(uint64_t seed) : bits_(static_cast<uint32_t>(seed)) {}

  /// From 0 to `most`, both included.
  int64_t up_to(int64_t most) {
    if (most == 0) return 0;
    const auto limit = static_cast<uint64_t>(most);
    const uint64_t mask = UINT64_MAX >> std::countl_zero(limit);
    for (;;) {
      uint64_t value = bits_();
      if (limit > UINT32_MAX) value = value << 32 | bits_();
      if ((value & mask) <= limit) return static_cast<int64_t>(value & mask);
    }
  }

  /// In [0, 1).
  double real() {
    const uint64_t high = bits_() >> 5;
    return static_cast<double>(high << 26 | bits_() >> 6) * 0x1p-53;
  }

  /// The trials up to the first success, for a probability below 1/3.
  int64_t geometric(double probability) {
    const double trials = std::ceil(std::log(1 - real()) / std::log(1 - probability));
    return trials < 1 ? 1 : static_cast<int64_t>(trials);
  }

  /// By Knuth's method, which suits small means.
  int64_t poisson(double mean) {
    const double least = std::exp(-mean);
    int64_t count = 0;
    for (double product = real(); product > least; ++count) product *= real();
    return count;
  }

  template <class Item>
  void shuffle(std::span<Item> items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[up_to(i)]);
  }

 private:
  std::mt19937 bits_;
};

}  // namespace megalith

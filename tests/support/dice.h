// Random cases for property tests: the same ones on every run, with the seed named in a failure.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>

namespace megalith {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  /// Both ends are included. The library's distributions differ between its versions.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  template <class List>
  const auto& one_of(const List& list) {
    return list[between(0, std::ssize(list) - 1)];
  }

 private:
  std::mt19937_64 random_;
};

/// Stops at the first case that fails.
template <class Property>
void for_seeds(int seeds, const Property& property) {
  for (int seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    property(dice);
  }
}

}  // namespace megalith

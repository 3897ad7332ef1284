#include "base/random.h"

#include <Random123/philox.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>

#include "support/dice.h"

namespace megalith {
namespace {

TEST(RandomBits, AreThoseOfRandom123) {
  for_seeds(1000, [](Dice& dice) {
    const auto number = [&]() -> uint64_t { return dice.between(1, INT64_MAX) * uint64_t{3}; };
    const uint64_t key = number();
    const std::array place = {number(), number()};
    const philox4x32_ctr_t expected = philox4x32_R(7, std::bit_cast<philox4x32_ctr_t>(place),
                                                   std::bit_cast<philox4x32_key_t>(key));
    ASSERT_TRUE(std::ranges::equal(random_bits({key}, place[1], place[0]).words, expected.v));
  });
}

}  // namespace
}  // namespace megalith

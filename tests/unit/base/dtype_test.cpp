#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace megalith {
namespace {

struct Format {
  uint16_t (*encode)(float);
  float (*decode)(uint16_t);
  uint16_t infinity;
};

class SixteenBits : public testing::TestWithParam<Format> {};

TEST_P(SixteenBits, RoundsToNearestAndTiesToEven) {
  const auto [encode, decode, infinity] = GetParam();
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = decode(bits);
    const float high = decode(bits + 1);
    const float middle = low + (high - low) / 2;
    ASSERT_LT(low, high);
    ASSERT_EQ(encode(low), bits);
    ASSERT_EQ(encode(-low), bits | 0x8000);
    ASSERT_EQ(encode(std::nextafter(middle, low)), bits);
    ASSERT_EQ(encode(std::nextafter(middle, high)), bits + 1);
    ASSERT_EQ(encode(middle), bits + bits % 2);
  }
}

TEST_P(SixteenBits, KeepsValuesThatAreNotFinite) {
  const auto [encode, decode, infinity] = GetParam();
  EXPECT_EQ(encode(std::numeric_limits<float>::max()), infinity);
  EXPECT_EQ(decode(infinity), std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(decode(encode(std::numeric_limits<float>::quiet_NaN()))));
}

INSTANTIATE_TEST_SUITE_P(Formats, SixteenBits,
                         testing::Values(Format{to_bf16, from_bf16, 0x7f80},
                                         Format{to_f16, from_f16, 0x7c00}));

TEST(DType, KnownValues) {
  EXPECT_EQ(from_f16(0x3c00), 1.0F);
  EXPECT_EQ(from_f16(0x7bff), 65504.0F);
  EXPECT_EQ(from_f16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_bf16(0xc020), -2.5F);
}

}  // namespace
}  // namespace megalith

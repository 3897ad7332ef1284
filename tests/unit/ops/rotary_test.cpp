#include "ops/attention/rotary.h"

#include <gtest/gtest.h>

#include <cmath>

#include "device/cpu/cpu_device.h"
#include "harness.h"
#include "ops/attention/heads.h"
#include "support/host_values.h"

namespace megalith {
namespace {

TEST(Rotary, RotatesAFractionOfTheFirstHeadsByTheirPositions) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    const Tensor table = rotary_table(run.context.device, {.fraction = 0.5}, 4, kTokens);
    return {rotary(run.context, run.batch, run.stream("x", 12), 8, 4, table)};
  });
  const HostMatrix& x = result["x"];
  const std::vector<int64_t> positions = test_batch().positions;
  // Each head has one pair, whose frequency is 1.
  EXPECT_TRUE(is_close(result.out(), tabulate(x.shape, [&](int64_t i, int64_t j) {
                         if (j >= 8 || j % 4 >= 2) return x(i, j);
                         const double other = j % 4 == 0 ? -x(i, j + 1) : x(i, j - 1);
                         return x(i, j) * std::cos(positions[i]) + other * std::sin(positions[i]);
                       })));
}

// bf16 cannot tell 256 from 257, and fp32 loses three digits of an angle near 32,767.
TEST(Rotary, RoundsOnlyTheFinalValuesInBf16) {
  constexpr int64_t kPairs = 8;
  const std::vector<int64_t> positions = {256, 257, 32767};
  const Heads heads{.queries = 1, .key_values = 1, .size = 2 * kPairs};
  CpuDevice device(1);
  World alone;
  Mesh mesh(alone, device, {});
  Context context(device, mesh, {});

  // Rotating (1, 0) gives the cosine and the sine themselves.
  std::vector<float> units(3 * heads.width(kQkv));
  for (size_t i = 0; i < units.size(); ++i) units[i] = i % heads.size < kPairs ? 1 : 0;
  const Value rotated =
      rotary(context, {.positions = device.indices(positions)},
             {tensor_of(device, units, {3, heads.width(kQkv)}, DType::kBF16)}, 2 * heads.size,
             heads.size, rotary_table(device, {}, heads.size, 32768));

  const auto rounded = [](double x) { return from_bf16(to_bf16(static_cast<float>(x))); };
  for (int64_t token = 0; token < 3; ++token) {
    const std::vector<float> row = values_of(device, rotated.tensor.row_range(token, 1));
    for (int64_t j = 0; j < kPairs; ++j) {
      const double angle = positions[token] * std::pow(10000.0, -static_cast<double>(j) / kPairs);
      for (const int64_t head : {int64_t{0}, heads.size}) {
        EXPECT_EQ(row[head + j], rounded(std::cos(angle)));
        EXPECT_EQ(row[head + kPairs + j], rounded(std::sin(angle)));
      }
      EXPECT_EQ(row[2 * heads.size + j], 1) << "values are not rotated";
    }
  }
}

TEST(Rotary, InexactAnglesMatchMegatronDeepSpeed) {
  constexpr int64_t kPosition = 2819;
  CpuDevice device(1);
  // The second of four pairs has the frequency 50000^(-1/4). The angles are PyTorch's.
  for (const auto& [angles, expected] : {std::pair{RotaryAngles::kBF16, 188.0},
                                         {RotaryAngles::kFP16, 188.625},
                                         {RotaryAngles::kRoundedBF16, 189.0},
                                         {RotaryAngles::kRoundedFP16, 188.5},
                                         {RotaryAngles::kCosine, 0.9997506}}) {
    const Tensor table = rotary_table(device, {.base = 50000, .angles = angles}, 8, kPosition + 1);
    const std::vector<float> row = values_of(device, table.row_range(kPosition, 1));
    EXPECT_NEAR(row[1], std::cos(expected), 1e-5) << expected;
    EXPECT_NEAR(row[5], std::sin(expected), 1e-5) << expected;
  }
}

}  // namespace
}  // namespace megalith

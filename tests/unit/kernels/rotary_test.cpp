#include "kernels/rotary.h"

#include <fmt/format.h>

#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

constexpr int64_t kPositions = 67;

struct RotaryCase {
  int64_t tokens;
  int64_t heads;
  int64_t head_size;
  int64_t pairs;
};

Matrix angle_table(int64_t pairs) {
  const Matrix table({kPositions, 2 * pairs}, [&](int64_t position, int64_t j) {
    const double angle = position * std::pow(1e4, -static_cast<double>(j % pairs) / pairs);
    return Number{j < pairs ? std::cos(angle) : std::sin(angle)};
  });
  return rounded(table, DType::kF32);
}

/// `angles` has the table's row for each token.
Matrix rotated(Matrix x, const RotaryCase& sizes, const Matrix& angles, bool inverse) {
  const Matrix cosines = angles.column_range(0, sizes.pairs);
  const Matrix sines = angles.column_range(sizes.pairs, sizes.pairs) * (inverse ? -1 : 1);
  for (int64_t first = 0; first < x.columns(); first += sizes.head_size) {
    const Matrix u = x.column_range(first, sizes.pairs);
    const Matrix v = x.column_range(first + sizes.pairs, sizes.pairs);
    x.paste(0, first, side_by_side(u * cosines - v * sines, v * cosines + u * sines));
  }
  return x;
}

class RopeTest : public KernelTest {
 protected:
  void check(const RotaryCase& sizes, Form form) {
    SCOPED_TRACE(fmt::format("head size {}, {} pairs", sizes.head_size, sizes.pairs));
    const Matrix x = random({sizes.tokens, sizes.heads * sizes.head_size});
    const Matrix table = angle_table(sizes.pairs);
    const std::vector<int64_t> positions = random_indices(sizes.tokens, kPositions);
    for (const bool inverse : {false, true}) {
      const ApplyRope rotate{in_place(x, form), sizes.head_size, indices(positions),
                             input(table, kFloats), inverse};
      run(rotate);
      EXPECT_TRUE(holds(rotate.x, rotated(x, sizes, rows_at(table, positions), inverse)));
    }
  }
};

TEST_P(RopeTest, RotatesWholeHeads) {
  for_each_alignment([&] {
    for (const RotaryCase& sizes : {RotaryCase{1, 1, 2, 1},
                                    {2049, 1, 6, 3},
                                    {127, 3, 8, 4},
                                    {17, 25, 64, 32},
                                    {5, 16, 128, 64},
                                    {17, 2, 160, 80}}) {
      check(sizes, sizes.heads % 2 == 0 ? plain() : strided());
    }
  });
}

TEST_P(RopeTest, LeavesTheLastChannelsOfAHeadAlone) {
  for_each_alignment([&] {
    for (const RotaryCase& sizes : {RotaryCase{17, 3, 33, 16}, {17, 2, 64, 8}, {5, 3, 160, 21}}) {
      check(sizes, strided());
    }
  });
}

RUN_IN_ALL_TYPES(RopeTest);

}  // namespace
}  // namespace megalith

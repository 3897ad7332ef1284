#include "kernels/soft_cap.h"

#include "harness.h"

namespace megalith {
namespace {

using SoftCapTest = KernelTest;

TEST_P(SoftCapTest, MatchesTheReference) {
  for_each_alignment([&] {
    for (const float cap : {0.5F, 30.0F, 1e4F}) {
      const Matrix x = random({7, 77}, 20);
      const SoftCap kernel{in_place(x), cap};
      run(kernel);
      EXPECT_TRUE(holds(kernel.x, soft_capped(x, cap)));
    }
  });
}

TEST_P(SoftCapTest, CapsInfinitiesAndKeepsNan) {
  const SoftCap kernel{in_place(Matrix::row_of({kInfinity, -kInfinity, kNan})), 30};
  run(kernel);
  EXPECT_TRUE(holds(kernel.x.column_range(0, 2), Matrix::row_of({1, -1}) * 30));
  EXPECT_TRUE(std::isnan(read(kernel.x)(0, 2).value));
}

RUN_IN_ALL_TYPES(SoftCapTest);

}  // namespace
}  // namespace megalith

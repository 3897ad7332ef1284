#include "kernels/mark_spike.h"

#include "harness.h"

namespace megalith {
namespace {

using MarkSpikeTest = KernelTest;

TEST_P(MarkSpikeTest, OnlyAFiniteNormIsMarked) {
  struct Marking {
    double squared_norm;
    double loss;
    double result;
  };
  for (const auto& [squared_norm, loss, result] :
       {Marking{4, 9, 4}, Marking{4.5, 1, -kInfinity}, Marking{1, 9.5, -kInfinity},
        Marking{kInfinity, 10, kInfinity}, Marking{kNan, 10, kNan}}) {
    const MarkSpike mark{in_place(Matrix::row_of({squared_norm, loss}), {DType::kF64}), {4, 9}};
    run(mark);
    EXPECT_TRUE(holds(mark.totals, Matrix::row_of({result, loss})));
  }
}

RUN_IN_TYPES(MarkSpikeTest, DType::kF32);

}  // namespace
}  // namespace megalith

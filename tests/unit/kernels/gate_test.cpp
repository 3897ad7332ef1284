#include "kernels/gate.h"

#include "harness.h"

namespace megalith {
namespace {

using GateTest = KernelTest;

TEST_P(GateTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) {
    const Matrix x = random(shape);
    const Matrix gate = random(shape, 3);
    const Matrix out_gradient = random(shape);
    const Matrix sigmoid = 1 / (1 + exp(0 - gate));
    const Matrix slope = sigmoid / (1 + exp(gate));
    for (const GateKind kind : {GateKind::kSigmoid, GateKind::kSilu}) {
      const bool is_silu = kind == GateKind::kSilu;
      const Matrix factor = is_silu ? gate * sigmoid : sigmoid;
      const Gate forward{kind, input(x), input(gate), output(shape)};
      run(forward);
      EXPECT_TRUE(holds(forward.out, x * factor));

      const GateBackward backward{kind,          input(x),     input(gate), input(out_gradient),
                                  output(shape), output(shape)};
      run(backward);
      EXPECT_TRUE(holds(backward.x_gradient, out_gradient * factor));
      EXPECT_TRUE(holds(backward.gate_gradient,
                        out_gradient * x * (is_silu ? sigmoid + gate * slope : slope)));
    }
  });
}

RUN_IN_ALL_TYPES(GateTest);

}  // namespace
}  // namespace megalith

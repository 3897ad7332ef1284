#include "kernels/bf16_adam.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void Bf16AdamUpdate::check() const {
  expect(is(scalars, kU8, {1, sizeof(UpdateScalars)}) && is(squared_norm, kF64, {1, 1}),
         "an update has its scalars");
  expect(is(weights, kBF16, weights.shape()) && is(gradient, kF32, weights.shape()) &&
             is_like(first_moment, weights) && is_like(second_moment, weights) && first >= 0,
         "Bf16AdamUpdate has an fp32 gradient and three bf16 tensors of its shape");
}

void Bf16AdamUpdate::run(DryDevice& device) const {
  device.count_launch(bytes(gradient) + 2 * bytes(weights, first_moment, second_moment));
}

}  // namespace megalith

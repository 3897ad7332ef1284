#include "kernels/update.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void UpdateOperands::check() const {
  expect(is(scalars, kU8, {1, sizeof(UpdateScalars)}) && is(squared_norm, kF64, {1, 1}),
         "an update has its scalars");
  expect(spans(master, kF32, master) && is_like(gradient, master) && decayed <= master.size() &&
             (!rounded || spans(rounded, kBF16, master) || spans(rounded, kF16, master)),
         "an update's buffers are flat and of one size");
}

double UpdateOperands::bytes_moved() const { return bytes(gradient, rounded) + 2 * bytes(master); }

void AdamUpdate::check() const {
  operands.check();
  expect(is_like(first_moment, operands.master) && is_like(second_moment, operands.master),
         "Adam's moments are like the weights");
}

void AdamUpdate::run(DryDevice& device) const {
  device.count_launch(operands.bytes_moved() + 2 * bytes(first_moment, second_moment));
}

void SgdUpdate::check() const {
  operands.check();
  expect(is_like(velocity, operands.master), "SGD's velocity is like the weights");
}

void SgdUpdate::run(DryDevice& device) const {
  device.count_launch(operands.bytes_moved() + 2 * bytes(velocity));
}

void LionUpdate::check() const {
  operands.check();
  expect(is_like(first_moment, operands.master), "Lion's moment is like the weights");
}

void LionUpdate::run(DryDevice& device) const {
  device.count_launch(operands.bytes_moved() + 2 * bytes(first_moment));
}

void AdagradUpdate::check() const {
  operands.check();
  expect(is_like(second_moment, operands.master), "Adagrad's sum is like the weights");
}

void AdagradUpdate::run(DryDevice& device) const {
  device.count_launch(operands.bytes_moved() + 2 * bytes(second_moment));
}

}  // namespace megalith

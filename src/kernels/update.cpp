#include "kernels/update.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

double bytes_of(const UpdateOperands& all) {
  return bytes(all.gradient, all.rounded) + 2 * bytes(all.master);
}

}  // namespace

void UpdateOperands::check() const {
  expect(is(scalars, kU8, {1, sizeof(UpdateScalars)}) && is(squared_norm, kF64, {1, 1}),
         "an update has its scalars");
  expect(spans(master, kF32, master) && is_like(gradient, master) && decayed <= master.size() &&
             (!rounded || spans(rounded, kBF16, master) || spans(rounded, kF16, master)),
         "an update's buffers are flat and of one size");
}

void AdamUpdate::check() const {
  operands.check();
  expect(is_like(first_moment, operands.master) && is_like(second_moment, operands.master),
         "Adam's moments are like the weights");
}

void AdamUpdate::run(DryDevice& device) const {
  device.count_launch(bytes_of(operands) + 2 * bytes(first_moment, second_moment));
}

void SgdUpdate::check() const {
  operands.check();
  expect(is_like(velocity, operands.master), "SGD's velocity is like the weights");
}

void SgdUpdate::run(DryDevice& device) const {
  device.count_launch(bytes_of(operands) + 2 * bytes(velocity));
}

}  // namespace megalith

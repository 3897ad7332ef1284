#include "kernels/lamb.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void LambOperands::check() const {
  update.check();
  expect(is_like(first_moment, update.master) && is_like(second_moment, update.master),
         "LAMB's moments are like the weights");
  expect(update.decayed == 0 || update.decayed == update.master.size(),
         "LAMB's range lies in one tensor");
}

void LambMoments::check() const {
  operands.check();
  expect(!squared_norms || is(squared_norms, kF64, {1, 2}), "LambMoments adds to two norms");
  expect(!direction || is_like(direction, operands.update.master),
         "LAMB's direction is like the weights");
}

void LambMoments::run(DryDevice& device) const {
  device.count_launch(bytes(operands.update.gradient, operands.update.master, direction) +
                      2 * bytes(operands.first_moment, operands.second_moment));
}

void LambUpdate::check() const {
  operands.check();
  expect(is(squared_norms, kF64, {1, 2}), "LambUpdate reads two norms");
}

void LambUpdate::run(DryDevice& device) const {
  device.count_launch(2 * bytes(operands.update.master) + bytes(operands.update.rounded,
                                                                operands.first_moment,
                                                                operands.second_moment));
}

}  // namespace megalith

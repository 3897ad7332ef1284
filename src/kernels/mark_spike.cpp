#include "kernels/mark_spike.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void MarkSpike::check() const { expect(is(totals, kF64, {1, 2}), "MarkSpike takes two fp64"); }

void MarkSpike::run(DryDevice& device) const { device.count_launch(bytes(totals)); }

}  // namespace megalith

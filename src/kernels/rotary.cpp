#include "kernels/rotary.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void ApplyRope::check() const {
  expect(is_real_view(x) && head_size > 0 && x.columns() % head_size == 0 && indexes(positions, x),
         "ApplyRope rotates whole heads, with a position for each token");
  expect(is(table, kF32, table.shape()) && table.columns() % 2 == 0 && table.columns() <= head_size,
         "ApplyRope's table holds pairs that fit in a head");
}

void ApplyRope::run(DryDevice& device) const { device.count_launch(2 * bytes(x)); }

}  // namespace megalith

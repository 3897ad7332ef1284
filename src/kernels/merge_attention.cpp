#include "kernels/merge_attention.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void MergeAttention::check() const {
  expect(is(out, kF32, out.shape()) && is(lse, kF32, {out.rows(), lse.columns()}) &&
             out.columns() % lse.columns() == 0,
         "MergeAttention has a log sum for each query and head");
  expect(is_like(other_out, out) && is_like(other_log_sums, lse),
         "MergeAttention joins results that are alike");
}

void MergeAttention::run(DryDevice& device) const { device.count_launch(3 * bytes(out, lse)); }

}  // namespace megalith

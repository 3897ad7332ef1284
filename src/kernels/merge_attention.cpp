#include "kernels/merge_attention.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void MergeAttention::check() const {
  expect(is(out, kF32, out.shape()) && is(log_sums, kF32, {out.rows(), log_sums.columns()}) &&
             out.columns() % log_sums.columns() == 0,
         "MergeAttention has a log sum for each query and head");
  expect(is_like(other_out, out) && is_like(other_log_sums, log_sums),
         "MergeAttention joins results that are alike");
}

void MergeAttention::run(DryDevice& device) const { device.count_launch(3 * bytes(out, log_sums)); }

}  // namespace megalith

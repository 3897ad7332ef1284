#include "kernels/attention_sinks.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool has_sink_per_head(const Tensor& sinks, const Tensor& out, const Tensor& lse) {
  return is_real(out) && is(lse, kF32, {out.rows(), sinks.columns()}) &&
         spans(sinks, out.type(), lse) && out.columns() % sinks.columns() == 0;
}

}  // namespace

void AddSinks::check() const {
  expect(has_sink_per_head(sinks, out, lse) && is_like(plain_out, out) && is_like(plain_lse, lse),
         "AddSinks has a sink for each head");
}

void AddSinks::run(DryDevice& device) const { device.count_launch(2 * bytes(out, lse)); }

void AddSinksBackward::check() const {
  expect(has_sink_per_head(sinks, out, lse) && is_like(out_gradient, out) && is_like(terms, lse),
         "AddSinksBackward has a sink for each head");
}

void AddSinksBackward::run(DryDevice& device) const { device.count_launch(2 * bytes(out, lse)); }

}  // namespace megalith

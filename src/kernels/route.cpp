#include "kernels/route.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool is_floats(const Tensor& x) { return is(x, kF32, x.shape()); }

/// Whether `choices` has a row for each row of `x`, and at most as many columns.
bool chooses_among(const Tensor& choices, const Tensor& x) {
  return is(choices, kI64, {x.rows(), choices.columns()}) && choices.columns() <= x.columns();
}

bool names_rows(const TokenRandomness& draws, const Tensor& x) {
  return is(draws.origins, kI64, {x.rows(), 2});
}

}  // namespace

void RouterTopK::check() const {
  expect(is_floats(logits) && is_like(probabilities, logits) && chooses_among(choices, logits) &&
             (!noise.origins || names_rows(noise, logits)),
         "RouterTopK has a row of each operand for each token");
  expect(!bias || spans(bias, kF32, logits), "RouterTopK has a bias for each expert");
  expect(rule.top_groups >= 1 && rule.top_groups <= rule.groups &&
             rule.groups <= RouterChoice::kMaxGroups && logits.columns() % rule.groups == 0 &&
             choices.columns() <= logits.columns() / rule.groups * rule.top_groups,
         "RouterTopK's groups are equal, and the best of them have enough experts");
}

void RouterTopK::run(DryDevice& device) const {
  device.count_launch(bytes(logits, probabilities, choices));
}

void RouterZLoss::check() const {
  expect(is_floats(logits) && is(terms, kF32, {logits.rows(), 1}) &&
             (!logit_gradient || (is_like(logit_gradient, logits) && is(weight, kF32, {1, 1}))),
         "RouterZLoss has a term for each token");
}

void RouterZLoss::run(DryDevice& device) const {
  device.count_launch(bytes(logits, terms, logit_gradient));
}

void CountTokensPerExpert::check() const {
  expect(
      is_view(choices, kI64, choices.shape()) && is(counts.tensor, kF64, {1, counts.tensor.size()}),
      "CountTokensPerExpert writes one fp64 row");
}

void CountTokensPerExpert::run(DryDevice& device) const {
  device.count_launch(bytes(choices, counts));
}

int64_t DropOverCapacity::workspace_bytes() const {
  return choices.bytes() + experts * size_of(kI64);
}

void DropOverCapacity::check() const {
  expect(is(choices, kI64, choices.shape()) && choices.columns() <= 2 &&
             choices.rows() < INT32_MAX && names_rows(draws, choices) && experts > 0,
         "DropOverCapacity takes one or two choices for each token");
}

void DropOverCapacity::run(DryDevice& device) const {
  device.workspace(workspace_bytes());
  device.count_launch(2 * bytes(choices));
}

bool GateOperands::fits(const Tensor& gates) const {
  return is_floats(probabilities) && chooses_among(choices, probabilities) &&
         is(gates, kF32, choices.shape()) && (!counts || spans(counts, kF64, probabilities));
}

void RouterGates::check() const {
  expect(operands.fits(gates) && (!operands.counts || is(balance_terms, kF32, {gates.rows(), 1})),
         "RouterGates has a gate for each choice");
}

void RouterGates::run(DryDevice& device) const {
  device.count_launch(bytes(operands.probabilities, operands.choices, gates));
}

void RouterBackward::check() const {
  expect(operands.fits(gate_gradient) && is_like(logit_gradient, operands.probabilities) &&
             (!operands.counts || is(balance_weight, kF32, {1, 1})),
         "RouterBackward's operands agree");
}

void RouterBackward::run(DryDevice& device) const {
  device.count_launch(
      bytes(operands.probabilities, operands.choices, gate_gradient, logit_gradient));
}

}  // namespace megalith

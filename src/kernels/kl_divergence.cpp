#include "kernels/kl_divergence.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool are_paired(const PairedLogits& logits) {
  const auto& [teacher, student, classes, labels, temperature] = logits;
  return is_real(student) && is_like(teacher, student) && classes >= 0 &&
         classes <= student.columns() && indexes(labels, student) && temperature > 0;
}

}  // namespace

void SummariseDivergence::check() const {
  expect(are_paired(logits) && is(summary, kF32, {logits.student.rows(), kColumns}),
         "SummariseDivergence's operands agree");
}

void SummariseDivergence::run(DryDevice& device) const {
  device.count_launch(bytes(logits.teacher, logits.student));
}

void KlDivergence::check() const {
  const int64_t tokens = logits.student.rows();
  expect(are_paired(logits) && (!weight || is(weight, kF32, {1, 1})) &&
             is(losses, kF32, {tokens, 1}) && (!token_weights || is_like(token_weights, losses)),
         "KlDivergence's operands agree");
  expect(is(summaries, kF32, {summaries.rows(), SummariseDivergence::kColumns}) &&
             summaries.rows() % tokens == 0,
         "KlDivergence has every rank's summary of each token");
}

void KlDivergence::run(DryDevice& device) const {
  device.count_launch(weight ? 3 * bytes(logits.student) : bytes(summaries));
}

}  // namespace megalith

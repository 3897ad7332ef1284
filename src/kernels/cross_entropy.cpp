#include "kernels/cross_entropy.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool are_labelled(const Tensor& logits, int64_t classes, const Tensor& labels) {
  return is_real(logits) && classes >= 0 && classes <= logits.columns() && indexes(labels, logits);
}

}  // namespace

void SummariseLogits::check() const {
  expect(are_labelled(logits, classes, labels) && is(summary, kF32, {logits.rows(), kColumns}),
         "SummariseLogits' operands agree");
}

void SummariseLogits::run(DryDevice& device) const { device.count_launch(bytes(logits)); }

void CrossEntropy::check() const {
  expect(are_labelled(logits, classes, labels) && (!weight || is(weight, kF32, {1, 1})) &&
             is(losses, kF32, {logits.rows(), 1}),
         "CrossEntropy's operands agree");
  for (const Tensor& optional : {token_weights, log_probabilities, z_losses})
    expect(!optional || is(optional, kF32, losses.shape()),
           "CrossEntropy has a row for each token");
  expect(!z_weight || (weight && is_like(z_weight, weight)), "CrossEntropy's weights are alike");
  expect(summaries ? is(summaries, kF32, {summaries.rows(), SummariseLogits::kColumns}) &&
                         summaries.rows() % logits.rows() == 0
                   : classes > 0 && first_class == 0,
         "CrossEntropy has all the classes, or every rank's summary of each token");
}

void CrossEntropy::run(DryDevice& device) const { device.count_launch(2 * bytes(logits)); }

}  // namespace megalith

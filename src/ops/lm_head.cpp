#include "ops/lm_head.h"

#include <algorithm>

#include "base/integers.h"
#include "kernels/cross_entropy.h"
#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/linear.h"

namespace megalith {
namespace {

/// Every chunk reads the whole weight and adds to its whole gradient, so it must be long. On the
/// CPU it should also stay in the last cache if it can.
int64_t chunk_tokens(const Device& device, Shape logits) {
  const int64_t elements = device.kind() == DeviceKind::kCpu ? 4 << 20 : 512 << 20;
  const int64_t most = std::max<int64_t>(1024, elements / logits.columns);
  return round_up(divide_up(logits.rows, divide_up(logits.rows, most)), 64);
}

int64_t vocabulary_of(const Parameter* weight) { return weight->spec().placement.global.rows; }

}  // namespace

void lm_loss(Context& context, const Batch& batch, const Value& x, Parameter* weight) {
  Device& device = context.device;
  const Linear head{weight};
  const int64_t tokens = x.tensor.rows();
  const int64_t chunk = chunk_tokens(device, {tokens, weight->value().rows()});
  const Tensor losses = device.empty(DType::kF32, {tokens, 1});
  Tensor x_gradient = context.tape.records() ? device.empty_like(x.tensor) : Tensor();
  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    const Tensor hidden = x.tensor.row_range(first, count);
    const Tensor logits = project(device, hidden, head);
    launch(device, CrossEntropy{.logits = logits,
                                .classes = vocabulary_of(weight),
                                .labels = batch.labels.row_range(first, count),
                                .weight = x_gradient ? context.loss_weight : Tensor(),
                                .losses = losses.row_range(first, count)});
    if (!x_gradient) continue;
    input_gradient(device, logits, head, {x_gradient.row_range(first, count)});
    weight_gradients(device, logits, hidden, head);
  }
  launch(device, SumAll{.x = losses, .total = context.loss_sum});
  context.tape.record([&device, slot = x.slot, x_gradient = std::move(x_gradient)] {
    slot->give(device, x_gradient);
  });
}

Value last_logits(Context& context, const Value& x, const Parameter* weight) {
  const int64_t vocabulary = vocabulary_of(weight);
  Value logits{context.device.empty(DType::kF32, {1, vocabulary})};
  launch(context.device, Gemm{.a = x.tensor.row_range(x.tensor.rows() - 1, 1),
                              .b = weight->value().row_range(0, vocabulary),
                              .transpose_b = true,
                              .c = {logits.tensor}});
  return logits;
}

}  // namespace megalith

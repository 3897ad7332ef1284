#include "ops/class_loss.h"

#include "kernels/cross_entropy.h"
#include "kernels/sum.h"
#include "ops/tensor_axis.h"

namespace megalith {

void class_loss(Context& context, const Value& logits, const Tensor& labels, const LossTerm& term) {
  Device& device = context.device;
  const auto [rows, classes] = logits.tensor.shape();
  const int64_t first = context.shards_tokens ? context.mesh.tensor.rank() * rows : 0;
  const Tensor gradient = own(device, logits.tensor);
  const Tensor losses = device.empty(DType::kF32, {rows, 1});
  launch(device, CrossEntropy{.logits = gradient,
                              .classes = classes,
                              .labels = labels.row_range(first, rows),
                              .weight = term.weight,
                              .losses = losses});
  if (context.shards_tokens || once(context, losses))
    launch(device, SumAll{.x = losses, .total = term.sum});
  context.tape.record([&device, slot = logits.slot, gradient] { slot->give(device, gradient); });
}

}  // namespace megalith

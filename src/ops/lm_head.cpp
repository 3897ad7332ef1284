#include "ops/lm_head.h"

#include <algorithm>

#include "base/integers.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/embed.h"
#include "ops/tensor_axis.h"

namespace megalith {
namespace {

/// Every chunk reads the whole weight and adds to its whole gradient, so it must be long. On the
/// CPU it should also stay in the last cache if it can. All ranks of the tensor axis get one
/// answer.
int64_t chunk_tokens(const Context& context, int64_t tokens, const Parameter& weight) {
  const int64_t classes =
      divide_up(weight.spec().placement.global.rows, context.mesh.tensor.size());
  const int64_t elements = context.device.kind() == DeviceKind::kCpu ? 4 << 20 : 512 << 20;
  const int64_t most = std::max<int64_t>(1024, elements / classes);
  return round_up(divide_up(tokens, divide_up(tokens, most)), 64);
}

/// What the softmax needs to know of the logits on all ranks; nothing if there is only one.
Tensor gather_summaries(Context& context, const Tensor& logits, const Extent& ids,
                        const Tensor& labels) {
  Group& ranks = context.mesh.tensor;
  if (ranks.size() == 1) return {};
  const int64_t tokens = logits.rows();
  const Tensor all =
      context.device.empty(DType::kF32, {ranks.size() * tokens, SummariseLogits::kColumns});
  const Tensor own = all.row_range(ranks.rank() * tokens, tokens);
  launch(context.device, SummariseLogits{.logits = logits,
                                         .classes = ids.count,
                                         .first_class = ids.first,
                                         .labels = labels,
                                         .summary = own});
  return ranks.all_gather(own, all).wait();
}

}  // namespace

void lm_loss(Context& context, const Value& x, const Tensor& all_labels, const Linear& head) {
  Device& device = context.device;
  const Tensor weight = head.weight->value();
  const Tensor bias = value_of(head.bias);
  const Extent ids = ids_of(*head.weight);
  const Tensor all_of_x = gather_tokens(context, x.tensor).wait();
  const int64_t tokens = all_of_x.rows();
  const int64_t chunk = chunk_tokens(context, tokens, *head.weight);
  const Tensor losses = device.empty(DType::kF32, {tokens, 1});
  const Tensor x_gradient = context.is_training() ? device.empty_like(all_of_x) : Tensor();
  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    const Tensor hidden = all_of_x.row_range(first, count);
    const Tensor labels = all_labels.row_range(first, count);
    const Tensor logits = device.empty(weight.type(), {count, weight.rows()});
    launch(device,
           Gemm{.a = hidden, .b = weight, .transpose_b = true, .c = {logits}, .bias = bias});
    launch(device, CrossEntropy{.logits = logits,
                                .classes = ids.count,
                                .labels = labels,
                                .weight = context.losses.tokens.weight,
                                .losses = losses.row_range(first, count),
                                .first_class = ids.first,
                                .summaries = gather_summaries(context, logits, ids, labels)});
    if (!x_gradient) continue;
    launch(device, Gemm{.a = logits, .b = weight, .c = {x_gradient.row_range(first, count)}});
    launch(device,
           Gemm{.a = logits, .transpose_a = true, .b = hidden, .c = head.weight->gradient()});
    if (head.bias != nullptr)
      launch(device, SumColumns{.x = logits, .sums = head.bias->gradient()});
  }
  if (once(context, losses))
    launch(device, SumAll{.x = losses, .total = context.losses.tokens.sum});
  context.tape.record([&context, slot = x.slot, x_gradient] {
    slot->give(context.device, sum_into_stream(context, x_gradient).wait());
  });
}

Value logits_of(Context& context, const Tensor& x, const Linear& head) {
  Device& device = context.device;
  const int64_t vocabulary = ids_of(*head.weight).count;
  Tensor bias;
  if (head.bias != nullptr) {
    bias = device.empty(DType::kF32, {1, vocabulary});
    launch(device, Copy{.from = head.bias->value().column_range(0, vocabulary), .to = {bias}});
  }
  Value logits{device.empty(DType::kF32, {x.rows(), vocabulary})};
  launch(device, Gemm{.a = x,
                      .b = head.weight->value().row_range(0, vocabulary),
                      .transpose_b = true,
                      .c = {logits.tensor},
                      .bias = bias});
  return logits;
}

Values predict_next(Context& context, const Batch& batch, const Value& x, const Linear& head) {
  if (context.is_generating())
    return {logits_of(context, x.tensor.row_range(x.tensor.rows() - 1, 1), head)};
  lm_loss(context, x, batch.labels, head);
  return {};
}

}  // namespace megalith

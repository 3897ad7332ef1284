#include "ops/loss/logits.h"

#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/gemm.h"
#include "kernels/soft_cap.h"
#include "ops/core/embedding.h"

namespace megalith {

void write_logits(Device& device, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  float cap, const Tensor& logits) {
  launch(device, Gemm{.a = x, .b = weight, .transpose_b = true, .c = {logits}, .bias = bias});
  if (cap > 0) launch(device, SoftCap{logits, cap});
}

void write_own_logits(Device& device, const Tensor& x, const LinearWeights& head, float cap,
                      const Tensor& logits) {
  const int64_t columns = logits.columns();
  Tensor bias;
  if (head.bias != nullptr) {
    bias = device.empty(DType::kF32, {1, columns});
    launch(device, Copy{.from = head.bias->value().column_range(0, columns), .to = {bias}});
  }
  write_logits(device, x, head.weight->value().row_range(0, columns), bias, cap, logits);
}

// Each rank adds its columns to the zeros of the others.
Value vocabulary_logits(Context& context, const Tensor& x, const LinearWeights& head, float cap) {
  Device& device = context.device;
  Group& ranks = context.mesh.tensor;
  const Tensor logits =
      device.empty(DType::kF32, {x.rows(), head.weight->spec().placement.global.rows});
  if (ranks.size() > 1) launch(device, Fill{logits});
  if (const Extent ids = ids_of(*head.weight); ids.count > 0)
    write_own_logits(device, x, head, 0, logits.column_range(ids.first, ids.count));
  ranks.all_reduce(logits).wait();
  if (cap > 0) launch(device, SoftCap{logits, cap});
  return {logits};
}

Tensor gather_logit_summaries(Context& context, const Tensor& logits, const Extent& ids,
                              const Tensor& labels) {
  Group& ranks = context.mesh.tensor;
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

}  // namespace megalith

#include "ops/loss/cross_entropy.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/gemm.h"
#include "kernels/sum.h"
#include "ops/core/embedding.h"
#include "ops/loss/logits.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

/// Every chunk reads the whole weight and adds to its whole gradient, so it must be long. On the
/// CPU it should also fit in the last-level cache. All tensor-parallel ranks compute the same
/// length. Selected tokens get no longer chunks than the whole batch, whose memory was planned.
int64_t chunk_tokens(const Context& context, const Targets& targets, const Parameter& weight) {
  const int64_t classes =
      divide_up(weight.spec().placement.global.rows, context.mesh.tensor.size());
  const int64_t elements = context.device.kind() == DeviceKind::kCpu ? 4 << 20 : 512 << 20;
  const auto evenly = [](int64_t tokens, int64_t most) {
    return round_up(divide_up(tokens, divide_up(tokens, most)), 64);
  };
  const int64_t most = std::max<int64_t>(1024, elements / classes);
  return evenly(targets.labels.rows(),
                targets.selected_from > 0 ? evenly(targets.selected_from, most) : most);
}

/// Distillation may give the labels another weight than the term's.
Tensor weight_of_labels(Device& device, const LossTerm& term, const TeacherHead* teacher) {
  if (!term.weight || teacher == nullptr || teacher->label_weight == 1) return term.weight;
  Tensor weight = device.empty_like(term.weight);
  launch(device, Copy{.from = term.weight, .to = {weight}, .scale = teacher->label_weight});
  return weight;
}

}  // namespace

void linear_cross_entropy(Context& context, const Value& x, const LinearWeights& head,
                          const Targets& targets, const LossTerm& term,
                          const LogitOptions& options) {
  Device& device = context.device;
  const Tensor weight = head.weight->value();
  const Tensor bias = value_of(head.bias);
  const Extent ids = ids_of(*head.weight);
  const bool is_split = context.mesh.tensor.size() > 1;
  const Tensor all_of_x = gather_tokens(context, x.tensor).wait();
  const int64_t tokens = all_of_x.rows();
  const int64_t chunk = chunk_tokens(context, targets, *head.weight);
  const Tensor losses = device.empty(DType::kF32, {tokens, 1});
  const Tensor z_losses = options.z_loss ? device.empty_like(losses) : Tensor();
  const Tensor x_gradient = context.tape.records() ? device.empty_like(all_of_x) : Tensor();
  const TeacherHead* teacher = options.teacher;
  const Tensor teacher_x = teacher ? gather_tokens(context, teacher->x).wait() : Tensor();
  const Tensor divergences = teacher ? device.empty_like(losses) : Tensor();
  const Tensor label_weight = weight_of_labels(device, term, teacher);
  Pending reduction;
  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    const Tensor hidden = all_of_x.row_range(first, count);
    const Tensor labels = targets.labels.row_range(first, count);
    const auto part_of = [&](const Tensor& all) { return all ? all.row_range(first, count) : all; };
    const Tensor logits = device.empty(weight.type(), {count, weight.rows()});
    write_logits(device, hidden, weight, bias, options.cap, logits);
    const Tensor teacher_gradient =
        teacher ? divergence_from(context, *teacher, part_of(teacher_x),
                                  {logits, ids, options.cap, labels, part_of(targets.weights)},
                                  part_of(divergences))
                : Tensor();
    launch(device,
           CrossEntropy{.logits = logits,
                        .classes = ids.count,
                        .labels = labels,
                        .weight = label_weight,
                        .losses = losses.row_range(first, count),
                        .first_class = ids.first,
                        .summaries = is_split ? gather_logit_summaries(context, logits, ids, labels)
                                              : Tensor(),
                        .token_weights = part_of(targets.weights),
                        .log_probabilities = part_of(targets.log_probabilities),
                        .z_losses = part_of(z_losses),
                        .z_weight = options.z_loss.weight,
                        .cap = options.cap});
    if (!x_gradient) continue;
    // The kernel has replaced the logits with their gradient.
    if (teacher_gradient)
      launch(device, Copy{.from = teacher_gradient, .to = {logits, Write::kAdd}});
    launch(device, Gemm{.a = logits, .b = weight, .c = {x_gradient.row_range(first, count)}});
    if (first + count == tokens) reduction = reduce_tokens(context, x_gradient);
    plain_weight_gradients(device, logits, hidden, head);
  }
  if (on_first_rank(context, losses) && !context.tape.is_replaying()) {
    launch(device, SumAll{.x = losses, .total = term.sum});
    if (z_losses) launch(device, SumAll{.x = z_losses, .total = options.z_loss.sum});
    if (teacher) launch(device, SumAll{.x = divergences, .total = teacher->term.sum});
    if (term.tokens != nullptr) *term.tokens = {targets.labels, losses};
  }
  context.tape.record([&device, slot = x.slot, gradient = reduction.wait()]() mutable {
    slot->give(device, std::move(gradient));
  });
}

void cross_entropy(Context& context, const Value& logits, const Tensor& labels,
                   const LossTerm& term) {
  Device& device = context.device;
  const auto [rows, classes] = logits.tensor.shape();
  const int64_t first = context.sequence_parallel ? context.mesh.tensor.rank() * rows : 0;
  const Tensor gradient = own(device, logits.tensor);
  const Tensor losses = device.empty(DType::kF32, {rows, 1});
  launch(device, CrossEntropy{.logits = gradient,
                              .classes = classes,
                              .labels = labels.row_range(first, rows),
                              .weight = term.weight,
                              .losses = losses});
  if ((context.sequence_parallel || on_first_rank(context, losses)) && !context.tape.is_replaying())
    launch(device, SumAll{.x = losses, .total = term.sum});
  context.tape.record([&device, slot = logits.slot, gradient] { slot->give(device, gradient); });
}

}  // namespace megalith

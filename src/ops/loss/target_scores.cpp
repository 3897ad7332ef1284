#include "ops/loss/target_scores.h"

#include <algorithm>
#include <span>

#include "data/batch.h"
#include "kernels/cross_entropy.h"
#include "kernels/embed.h"
#include "ops/core/embedding.h"
#include "ops/loss/logits.h"
#include "ops/parallel/tensor_parallel.h"

namespace megalith {
namespace {

constexpr int64_t kTargetsPerChunk = 256;

template <class Element>
std::vector<Element> copy_to_host(Device& device, const Tensor& x) {
  std::vector<Element> elements(x.bytes() / sizeof(Element));
  device.download(x, elements.data());
  return elements;
}

/// Of equal logits, the first is the greedy choice.
int64_t greedy_column(Device& device, const Tensor& row) {
  const std::vector<float> logits = copy_to_host<float>(device, row);
  return std::ranges::max_element(logits) - logits.begin();
}

void score_chunk(Context& context, const Tensor& x, const LinearWeights& head, float cap,
                 std::span<const TargetScores::Target> targets, TargetScores& scores) {
  Device& device = context.device;
  Group& ranks = context.mesh.tensor;
  const int64_t count = x.rows();
  const Extent own_ids = ids_of(*head.weight);
  const Tensor logits = device.empty(DType::kF32, {count, head.weight->value().rows()});
  write_own_logits(device, x, head, cap, logits);

  std::vector<int64_t> ids(count);
  std::ranges::transform(targets, ids.begin(), &TargetScores::Target::id);
  const auto summaries = copy_to_host<LogitSummary>(
      device, gather_logit_summaries(context, logits, own_ids, device.indices(ids)));

  for (int64_t i = 0; i < count; ++i) {
    const auto [id, request, checks_greedy] = targets[i];
    const LogitSummary whole = LogitSummary::merge(&summaries[i], ranks.size(), count);
    if (ranks.rank() == 0) scores.log_probabilities[request] -= whole.loss();
    if (!checks_greedy) continue;
    const float largest = summaries[ranks.rank() * count + i].largest;
    if (largest > whole.label_logit ||
        (largest == whole.label_logit &&
         own_ids.first + greedy_column(device, logits.slice({i, 0, {1, own_ids.count}})) < id)) {
      ++scores.misses[request];
    }
  }
}

}  // namespace

void score_targets(Context& context, const Tensor& x, const LinearWeights& head, float cap,
                   const Tensor& labels, TargetScores& scores) {
  Device& device = context.device;
  const Tensor all_of_x = gather_tokens(context, x).wait();
  std::vector<int64_t> rows;
  std::vector<TargetScores::Target> targets;
  for (int64_t row = 0; const int64_t label : copy_to_host<int64_t>(device, labels)) {
    if (label != kNoLabel)
      targets.insert(targets.end(), scores.targets[label].begin(), scores.targets[label].end());
    rows.resize(targets.size(), row++);
  }
  for (int64_t first = 0; first < std::ssize(rows); first += kTargetsPerChunk) {
    const int64_t count = std::min(kTargetsPerChunk, std::ssize(rows) - first);
    const Tensor chunk = device.empty(x.type(), {count, x.columns()});
    launch(device, Embed{.ids = device.indices(std::span(rows).subspan(first, count)),
                         .table = all_of_x,
                         .out = chunk});
    score_chunk(context, chunk, head, cap, std::span(targets).subspan(first, count), scores);
  }
}

}  // namespace megalith

#include "plan/lower_bounds.h"

#include <algorithm>
#include <utility>

#include "models/registry.h"
#include "ops/parallel/token_chunks.h"

namespace megalith {
namespace {

/// Without what the bound ignores, so that many candidates share the same dry runs.
Workload simplified(const Workload& workload, Bound bound) {
  Workload simple = with_plain_schedule(workload);
  Layout& layout = simple.engine.layout;
  if (bound < Bound::kRecomputation) layout.recomputation = {};
  if (bound < Bound::kDataParallelism) {
    layout.mesh.data *= std::exchange(layout.mesh.pipeline, 1);
    layout.zero_stage = layout.mesh.shards = 0;
    layout.offload = {};
  }
  return simple;
}

/// Blocks of one kind cost the same.
struct BlockKind {
  size_t stack = 0;
  int64_t experts = 1;
  bool has_delta_net = false;

  auto operator<=>(const BlockKind&) const = default;
};

/// With one dense block of softmax attention in each stack, and one more of the kind `added`.
ModelConfigPtr smallest_model(const ModelConfig& model, std::optional<BlockKind> added = {}) {
  std::unique_ptr<ModelConfig> smallest = clone(model);
  std::vector<int64_t> depths(model.depths().size(), 1);
  if (added) ++depths[added->stack];
  smallest->set_depths(depths);
  smallest->mtp.layers = 0;
  smallest->experts.counts.clear();
  if (added && added->experts > 1) {
    smallest->experts.counts.assign(smallest->blocks(), 1);
    smallest->experts.counts[added->stack] = added->experts;
  }
  smallest->delta_net.is_enabled = added && added->has_delta_net;
  smallest->delta_net.attention_layers = {1};
  return smallest;
}

/// How many more blocks of each kind it has than the smallest model. That is -1 for the dense
/// block of a stack that has none.
std::map<BlockKind, double> blocks_beyond_smallest(const ModelConfig& model) {
  std::map<BlockKind, double> counts;
  const std::vector<int64_t> depths = model.depths();
  int64_t block = 0;
  for (size_t stack = 0; stack < depths.size(); ++stack) {
    --counts[{stack}];
    for (int64_t i = 0; i < depths[stack]; ++i, ++block)
      ++counts[{stack, model.experts.count_in(block), model.delta_net.is_in(block)}];
  }
  return counts;
}

}  // namespace

Workload with_plain_schedule(Workload workload) {
  Layout& layout = workload.engine.layout;
  layout.chunks = 1;
  layout.zero_bubble = layout.eager_1f1b = false;
  return workload;
}

double LowerBounds::step_time(const Workload& workload, Bound bound) {
  const Estimate stage = mean_stage(workload, bound);
  const double passes = static_cast<double>(workload.micro_batches()) + idle_time(workload);
  if (bound < Bound::kDataParallelism) return passes * stage.micro_batch;
  const bool holds_state = stage.state_bytes <= static_cast<double>(cluster_.rank.memory_bytes);
  return holds_state ? passes * stage.micro_batch + stage.rest_of_update : kNever;
}

double LowerBounds::bubble(const Workload& workload) {
  return idle_time(workload) * mean_stage(workload, Bound::kRecomputation).micro_batch;
}

double LowerBounds::idle_time(const Workload& workload) {
  const Layout& layout = workload.engine.layout;
  const int64_t count = workload.micro_batches();
  return memoized(
      idle_times_,
      {layout.mesh.pipeline, layout.chunks, layout.zero_bubble, layout.eager_1f1b, count},
      [&] { return idle_micro_batches(layout, count); });
}

/// Extrapolated from micro-batches of one sample and of two. That errs on the low side, since a
/// larger micro-batch hides more communication only until none is left.
LowerBounds::Estimate LowerBounds::mean_stage(const Workload& workload, Bound bound) {
  Workload simple = simplified(workload, bound);
  if (const MeshShape& mesh = workload.mesh(); mesh.tensor > 1) {
    const int64_t tokens = workload.micro_batch_size * workload.engine.seq_length;
    simple.engine.layout.overlap_chunks =
        usual_token_chunks(cluster_.rank.kind, tokens / (mesh.sequence * mesh.context));
  }
  const auto estimate_for = [&](int64_t micro_batch_size) {
    simple.micro_batch_size = micro_batch_size;
    return memoized(whole_models_, key_of(simple), [&] { return estimate_whole_model(simple); });
  };
  Estimate whole = estimate_for(1);
  if (const auto samples = static_cast<double>(workload.micro_batch_size); samples > 1) {
    const Estimate of_two = estimate_for(2);
    for (const auto part : {&Estimate::micro_batch, &Estimate::rest_of_update})
      whole.*part += (samples - 1) * (of_two.*part - whole.*part);
    whole.rest_of_update = std::max(whole.rest_of_update, 0.0);
  }
  const auto stages = static_cast<double>(workload.mesh().pipeline);
  return {whole.micro_batch / stages, whole.rest_of_update / stages, whole.state_bytes / stages};
}

/// On a single stage, extrapolated from the smallest model and one block of each kind.
LowerBounds::Estimate LowerBounds::estimate_whole_model(const Workload& workload) {
  Workload small = workload;
  small.engine.layout.mesh.pipeline = 1;
  small.global_batch_size = 2 * small.micro_batch_size * small.mesh().data;
  const auto estimate_for = [&](const ModelConfigPtr& model) -> Estimate {
    small.engine.model = model;
    const DryRun rank = dry_runner_.run(small, 0);
    const RankMemory& memory = rank.memory;
    const double micro_batch = seconds_of(rank.micro_batch);
    return {micro_batch, seconds_of(rank.update) - 2 * micro_batch,
            static_cast<double>(memory.peak - memory.activations - memory.workspace)};
  };
  const ModelConfig& whole_model = *workload.engine.model;
  const Estimate base = estimate_for(smallest_model(whole_model));
  Estimate whole = base;
  for (const auto& [kind, count] : blocks_beyond_smallest(whole_model)) {
    const Estimate more = estimate_for(smallest_model(whole_model, kind));
    for (const auto part :
         {&Estimate::micro_batch, &Estimate::rest_of_update, &Estimate::state_bytes})
      whole.*part += count * (more.*part - base.*part);
  }
  return whole;
}

}  // namespace megalith

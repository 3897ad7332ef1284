#include "config/flags/plan.h"

#include <algorithm>
#include <numeric>

#include "base/integers.h"
#include "comm/failure.h"
#include "config/flags/fp8.h"
#include "config/flags/layout.h"
#include "config/flags/recompute.h"

namespace megalith {
namespace {

constexpr int64_t kMicroBatchSizes[] = {1, 2, 3, 4, 8, 16};

constexpr std::pair<Recomputation::Granularity, const char*> kRecomputations[] = {
    {Recomputation::Granularity::kNone, ""},
    {Recomputation::Granularity::kSelective, " --recompute-granularity selective"},
    {Recomputation::Granularity::kFull, " --recompute-granularity full"}};

/// Tried in this order when nothing else fits.
constexpr Recomputation kFallbacks[] = {
    {.granularity = Recomputation::Granularity::kFull, .offloads = true},
    {.chunk_tokens = 65536, .offloads_chunks = true, .offloads = true},
    {.chunk_tokens = 8192, .offloads_chunks = true, .offloads = true},
    {.granularity = Recomputation::Granularity::kFull, .chunk_tokens = 2048}};

struct Offloading {
  MemoryTier optimizer;
  MemoryTier parameters;
  const char* text;
};

/// Each is tried only if the previous one does not fit with any of kFallbacks.
constexpr Offloading kOffloadings[] = {
    {MemoryTier::kDevice, MemoryTier::kDevice, ""},
    {MemoryTier::kHost, MemoryTier::kDevice, " --offload-optimizer cpu"},
    {MemoryTier::kHost, MemoryTier::kHost, " --offload-optimizer cpu --offload-param cpu"},
    {MemoryTier::kDisk, MemoryTier::kDevice, " --offload-optimizer nvme --nvme-path ."},
    {MemoryTier::kDisk, MemoryTier::kDisk,
     " --offload-optimizer nvme --offload-param nvme --nvme-path ."}};

/// Tensor parallelism always comes with sequence parallelism, which saves memory at little cost.
std::vector<LayoutFlags> meshes(const ModelConfig& model, int64_t ranks) {
  int64_t heads = model.attention.heads.queries;
  if (model.delta_net.is_enabled) heads = std::gcd(heads, model.delta_net.heads.keys);
  const int64_t experts = model.experts.any() ? std::ranges::min(model.experts.sparse_counts()) : 1;
  std::vector<LayoutFlags> found;
  for (const int64_t tensor : divisors(
           std::gcd(ranks, heads), std::min(model.narrowest_mlp().width, model.vocabulary.size))) {
    for (const int64_t ulysses : divisors(std::gcd(ranks, heads) / tensor, heads)) {
      for (const int64_t pipeline : divisors(ranks / tensor / ulysses, model.blocks())) {
        for (const int64_t expert_size : divisors(ranks / tensor / pipeline, experts)) {
          found.push_back({.tensor = tensor,
                           .pipeline = pipeline,
                           .ulysses = ulysses,
                           .sequence_parallel = tensor > 1,
                           .experts = expert_size});
        }
      }
    }
  }
  return found;
}

/// Each mesh, and each way to turn some of its data-parallel ranks into context-parallel ones.
std::vector<LayoutFlags> with_context_sizes(std::span<const LayoutFlags> plain,
                                            const EngineSettings& engine, int64_t ranks) {
  // Attention on fewer tokens is slower than the plan assumes.
  constexpr int64_t kFewestTokens = 2048;
  const auto& delta_net = engine.model->delta_net;
  std::vector<LayoutFlags> found;
  for (const LayoutFlags& mesh : plain) {
    int64_t room = ranks / mesh.tensor / mesh.ulysses / mesh.pipeline;
    if (delta_net.is_enabled)
      room = std::gcd(room, delta_net.heads.keys / mesh.tensor / mesh.ulysses);
    const int64_t most = std::max<int64_t>(engine.seq_length / mesh.ulysses / kFewestTokens, 1);
    for (const int64_t context : divisors(room, most)) found.emplace_back(mesh).context = context;
  }
  return found;
}

/// Each ZeRO stage over all replicas, and over those of one node. ZeRO-1 communicates no more than
/// stage 0 and uses less memory.
std::vector<LayoutFlags> shardings(const LayoutFlags& schedule, int64_t ranks,
                                   int64_t ranks_per_node) {
  const int64_t replicas = ranks / schedule.tensor / schedule.pipeline;
  if (replicas == 1) return {schedule};
  const int64_t in_node = ranks_per_node / schedule.tensor;
  const bool spans_nodes = in_node > 1 && in_node < replicas && replicas % in_node == 0;
  std::vector<LayoutFlags> found;
  for (int64_t stage = 1; stage <= 3; ++stage) {
    found.emplace_back(schedule).zero_stage = stage;
    if (!spans_nodes) continue;
    found.emplace_back(schedule).zero_stage = stage;
    found.back().shards = in_node;
  }
  return found;
}

/// 1F1B and zero-bubble, each plain and eager, and interleaving with about two and four virtual
/// stages per rank.
std::vector<LayoutFlags> schedules(const LayoutFlags& mesh, int64_t layers) {
  std::vector<LayoutFlags> found = {mesh};
  if (mesh.pipeline == 1) return found;
  found.emplace_back(mesh).zero_bubble = true;
  for (LayoutFlags eager : std::vector(found)) {
    eager.eager_1f1b = true;
    found.push_back(std::move(eager));
  }
  for (const int64_t chunks : {2, 4}) {
    if (mesh.pipeline * chunks > layers) break;
    found.emplace_back(mesh).layers_per_chunk = divide_up(layers, mesh.pipeline * chunks);
  }
  return found;
}

std::string flags_of(const LayoutFlags& flags) {
  std::string text;
  const auto add = [&](const char* flag, int64_t value, int64_t default_value) {
    if (value != default_value) text += fmt::format(" {} {}", flag, value);
  };
  add("--tensor-model-parallel-size", flags.tensor, 1);
  if (flags.sequence_parallel) text += " --sequence-parallel";
  add("--pipeline-model-parallel-size", flags.pipeline, 1);
  add("--num-layers-per-virtual-pipeline-stage", flags.layers_per_chunk.value_or(0), 0);
  if (flags.zero_bubble) text += " --enable-zbh1-pipeline";
  if (flags.eager_1f1b) text += " --enable-eager-1f1b";
  add("--ds-sequence-parallel-size", flags.ulysses, 1);
  add("--context-parallel-size", flags.context, 1);
  add("--moe-expert-parallel-size", flags.experts, 1);
  add("--zero-stage", flags.zero_stage.value_or(0), 0);
  add("--zero-shard-size", flags.shards.value_or(0), 0);
  return text;
}

std::string flags_of(const Recomputation& fallback) {
  constexpr const char* kFpdt = " --ds-sequence-parallel-fpdt";
  std::string text =
      fallback.granularity == Recomputation::Granularity::kFull ? kRecomputations[2].second : "";
  if (fallback.chunk_tokens == 0) return text + " --checkpoint-in-cpu";
  text += fmt::format("{0}{0}-chunk-size {1}", kFpdt, fallback.chunk_tokens);
  return fallback.offloads_chunks ? text + kFpdt + "-offloading" : text;
}

/// Every global batch of the run is a multiple of this.
int64_t batch_unit(const BatchSizes& batch) {
  int64_t unit = batch.global;
  for (const BatchStep& step : batch.steps) unit = std::gcd(unit, step.size);
  if (!batch.ramp || batch.ramp->start == batch.global) return unit;
  return std::gcd(batch.ramp->start, batch.ramp->step);
}

/// Adds each recomputation granularity with each micro-batch size that divides the batch.
void add_candidates(const LayoutFlags& flags, Layout layout, int64_t batch_unit,
                    std::vector<Candidate>& out) {
  for (const auto& [granularity, recompute_flags] : kRecomputations) {
    layout.recomputation.granularity = granularity;
    for (const int64_t micro : kMicroBatchSizes) {
      if (batch_unit % (micro * layout.mesh.data) != 0) continue;
      out.push_back(
          {layout, micro,
           fmt::format("--micro-batch-size {}{}{}", micro, flags_of(flags), recompute_flags)});
    }
  }
}

/// Adds kFallbacks, with a micro-batch size of 1.
void add_fallbacks(const LayoutFlags& flags, EngineSettings engine, int64_t batch_unit,
                   std::vector<Candidate>& out) {
  if (batch_unit % engine.layout.mesh.data != 0) return;
  int priority = 0;
  for (const Recomputation& fallback : kFallbacks) {
    ++priority;
    if (fallback.chunk_tokens > 0 && obstacle_to_fpdt(engine) != nullptr) continue;
    engine.layout.recomputation = fallback;
    out.push_back({engine.layout, 1, "--micro-batch-size 1" + flags_of(flags) + flags_of(fallback),
                   priority});
  }
}

/// Each candidate, with every way of offloading that its ZeRO stage allows.
std::vector<Candidate> with_offloadings(std::span<const Candidate> candidates) {
  std::vector<Candidate> out;
  int first_fallback = 0;
  for (const auto& [optimizer, parameters, text] : kOffloadings) {
    for (Candidate candidate : candidates) {
      const int64_t stage = candidate.layout.zero_stage;
      if (parameters != MemoryTier::kDevice && stage != 0 && stage != 3) continue;
      candidate.layout.offload = {optimizer, parameters};
      candidate.flags += text;
      candidate.fallback += first_fallback;
      out.push_back(std::move(candidate));
    }
    first_fallback += static_cast<int>(std::size(kFallbacks)) + 1;
  }
  return out;
}

}  // namespace

std::vector<Candidate> layout_candidates(const EngineSettings& engine, const BatchSizes& batch,
                                         int64_t ranks, int64_t ranks_per_node) {
  const ModelConfig& model = *engine.model;
  const ModelConfig* teacher = engine.distillation.teacher.get();
  std::vector<Candidate> candidates;
  for (const LayoutFlags& mesh : with_context_sizes(meshes(model, ranks), engine, ranks)) {
    const auto suits_fp8 = [&](const NamedWidth& mlp) {
      return mlp.width % fp8_mlp_multiple(mesh.tensor) == 0;
    };
    if (engine.fp8 && !std::ranges::all_of(model.mlp_widths(), suits_fp8)) continue;
    if (teacher != nullptr && attempt([&] { to_layout(mesh, model, ranks, teacher); })) continue;
    for (const LayoutFlags& schedule : schedules(mesh, model.blocks())) {
      for (const LayoutFlags& flags : shardings(schedule, ranks, ranks_per_node)) {
        const Layout layout = to_layout(flags, model, ranks, teacher);
        add_candidates(flags, layout, batch_unit(batch), candidates);
        add_fallbacks(flags,
                      {.model = engine.model,
                       .seq_length = engine.seq_length,
                       .layout = layout,
                       .distillation = engine.distillation},
                      batch_unit(batch), candidates);
      }
    }
  }
  if (candidates.empty()) {
    refuse(
        "no layout of --world-size {} divides this model and --global-batch-size {}; try a batch "
        "of {}",
        ranks, batch.global, round_up(batch.global, ranks));
  }
  return with_offloadings(candidates);
}

}  // namespace megalith

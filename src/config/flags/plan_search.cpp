#include "config/flags/plan.h"

#include <algorithm>
#include <numeric>

#include "base/integers.h"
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

/// For when nothing else fits, in the order in which they are tried.
constexpr Recomputation kResorts[] = {
    {.granularity = Recomputation::Granularity::kFull, .offloads = true},
    {.chunk_tokens = 65536, .offloads_chunks = true, .offloads = true},
    {.chunk_tokens = 8192, .offloads_chunks = true, .offloads = true},
    {.granularity = Recomputation::Granularity::kFull, .chunk_tokens = 2048}};

struct Offloading {
  MemoryTier optimizer;
  MemoryTier parameters;
  const char* words;
};

/// Each is tried only if the one before it fits with none of the resorts.
constexpr Offloading kOffloadings[] = {
    {MemoryTier::kDevice, MemoryTier::kDevice, ""},
    {MemoryTier::kHost, MemoryTier::kDevice, " --offload-optimizer cpu"},
    {MemoryTier::kHost, MemoryTier::kHost, " --offload-optimizer cpu --offload-param cpu"},
    {MemoryTier::kDisk, MemoryTier::kDevice, " --offload-optimizer nvme --nvme-path ."},
    {MemoryTier::kDisk, MemoryTier::kDisk,
     " --offload-optimizer nvme --offload-param nvme --nvme-path ."}};

/// A tensor axis always shares the tokens too, which saves memory at little cost.
std::vector<LayoutFlags> meshes(const ModelSettings& model, int64_t ranks) {
  const int64_t heads = model.heads.queries;
  const int64_t experts = model.experts.any() ? std::ranges::min(model.experts.mixtures()) : 1;
  std::vector<LayoutFlags> found;
  for (const int64_t tensor :
       divisors(std::gcd(ranks, heads), std::min(model.mlp_width, model.vocabulary))) {
    for (const int64_t ulysses : divisors(std::gcd(ranks, heads) / tensor, heads)) {
      for (const int64_t pipeline : divisors(ranks / tensor / ulysses, model.blocks())) {
        for (const int64_t holders : divisors(ranks / tensor / pipeline, experts))
          found.emplace_back(LayoutFlags{tensor, pipeline, ulysses, tensor > 1}).experts = holders;
      }
    }
  }
  return found;
}

/// 1F1B, zero-bubble, and interleaving with about two and four chunks to a stage.
std::vector<LayoutFlags> schedules(const LayoutFlags& mesh, int64_t layers) {
  std::vector<LayoutFlags> found = {mesh};
  if (mesh.pipeline == 1) return found;
  found.emplace_back(mesh).zero_bubble = true;
  for (const int64_t chunks : {2, 4}) {
    if (mesh.pipeline * chunks > layers) break;
    found.emplace_back(mesh).layers_per_chunk = divide_up(layers, mesh.pipeline * chunks);
  }
  return found;
}

std::string words_of(const LayoutFlags& flags) {
  std::string words;
  const auto add = [&](const char* flag, int64_t value, int64_t usual) {
    if (value != usual) words += fmt::format(" {} {}", flag, value);
  };
  add("--tensor-model-parallel-size", flags.tensor, 1);
  if (flags.sequence_parallel) words += " --sequence-parallel";
  add("--pipeline-model-parallel-size", flags.pipeline, 1);
  add("--num-layers-per-virtual-pipeline-stage", flags.layers_per_chunk.value_or(0), 0);
  if (flags.zero_bubble) words += " --enable-zbh1-pipeline";
  add("--ds-sequence-parallel-size", flags.ulysses, 1);
  add("--moe-expert-parallel-size", flags.experts, 1);
  add("--zero-stage", flags.zero_stage.value_or(0), 0);
  return words;
}

std::string words_of(const Recomputation& resort) {
  constexpr const char* kFpdt = " --ds-sequence-parallel-fpdt";
  std::string words =
      resort.granularity == Recomputation::Granularity::kFull ? kRecomputations[2].second : "";
  if (resort.chunk_tokens == 0) return words + " --checkpoint-in-cpu";
  words += fmt::format("{0}{0}-chunk-size {1}", kFpdt, resort.chunk_tokens);
  return resort.offloads_chunks ? words + kFpdt + "-offloading" : words;
}

/// Every global batch of the run is a multiple of this.
int64_t batch_unit(const BatchSizes& batch) {
  if (!batch.ramp || batch.ramp->start == batch.global) return batch.global;
  return std::gcd(batch.ramp->start, batch.ramp->step);
}

/// With each recomputation and each micro-batch size that divides the batch.
void add_choices(const LayoutFlags& flags, Layout layout, int64_t batch_unit,
                 std::vector<Choice>& out) {
  for (const auto& [granularity, recompute_words] : kRecomputations) {
    layout.recomputation.granularity = granularity;
    for (const int64_t micro : kMicroBatchSizes) {
      if (batch_unit % (micro * layout.mesh.data) != 0) continue;
      out.push_back(
          {layout, micro,
           fmt::format("--micro-batch-size {}{}{}", micro, words_of(flags), recompute_words)});
    }
  }
}

/// With micro-batches of one.
void add_resorts(const LayoutFlags& flags, EngineSettings engine, int64_t batch_unit,
                 std::vector<Choice>& out) {
  if (batch_unit % engine.layout.mesh.data != 0) return;
  int rank = 0;
  for (const Recomputation& resort : kResorts) {
    ++rank;
    if (resort.chunk_tokens > 0 && obstacle_to_fpdt(engine) != nullptr) continue;
    engine.layout.recomputation = resort;
    out.push_back(
        {engine.layout, 1, "--micro-batch-size 1" + words_of(flags) + words_of(resort), rank});
  }
}

/// Each choice, with every way of offloading that its ZeRO stage allows.
std::vector<Choice> with_offloadings(std::span<const Choice> choices) {
  std::vector<Choice> out;
  int first_resort = 0;
  for (const auto& [optimizer, parameters, words] : kOffloadings) {
    for (Choice choice : choices) {
      const int64_t stage = choice.layout.zero_stage;
      if (parameters != MemoryTier::kDevice && stage != 0 && stage != 3) continue;
      choice.layout.offload = {optimizer, parameters};
      choice.flags += words;
      choice.resort += first_resort;
      out.push_back(std::move(choice));
    }
    first_resort += static_cast<int>(std::size(kResorts)) + 1;
  }
  return out;
}

}  // namespace

std::vector<Choice> layout_choices(const EngineSettings& engine, const BatchSizes& batch,
                                   int64_t ranks) {
  const ModelSettings& model = engine.model;
  std::vector<Choice> choices;
  for (const LayoutFlags& mesh : meshes(model, ranks)) {
    if (engine.trains_in_fp8 && model.mlp_width % fp8_mlp_multiple(mesh.tensor) != 0) continue;
    // ZeRO-1 sends no more than stage 0 does, and holds less.
    const bool has_replicas = mesh.tensor * mesh.pipeline < ranks;
    for (LayoutFlags& flags : schedules(mesh, model.blocks())) {
      for (int64_t stage = has_replicas ? 1 : 0; stage <= (has_replicas ? 3 : 0); ++stage) {
        flags.zero_stage = stage;
        const Layout layout = to_layout(flags, model, ranks);
        add_choices(flags, layout, batch_unit(batch), choices);
        add_resorts(flags, {.model = model, .seq_length = model.max_positions, .layout = layout},
                    batch_unit(batch), choices);
      }
    }
  }
  if (choices.empty()) {
    refuse(
        "no layout of --world-size {} divides this model and --global-batch-size {}; try a batch "
        "of {}",
        ranks, batch.global, round_up(batch.global, ranks));
  }
  return with_offloadings(choices);
}

}  // namespace megalith

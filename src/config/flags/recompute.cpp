#include "config/flags/recompute.h"

#include "base/error.h"

namespace megalith {
namespace {

using Granularity = Recomputation::Granularity;
using Method = Recomputation::Method;

constexpr const char* kOffload = "--checkpoint-in-cpu";
constexpr const char* kPartition = "--partition-activations";
constexpr const char* kDistribute = "--distribute-saved-activations";
constexpr const char* kOldDistribute = "--distribute-checkpointed-activations";
constexpr const char* kFpdt = "--ds-sequence-parallel-fpdt";
constexpr const char* kChunkSize = "--ds-sequence-parallel-fpdt-chunk-size";
constexpr const char* kOffloadChunks = "--ds-sequence-parallel-fpdt-offloading";

void set_fpdt(const Options& options, const RecomputeFlags& flags, EngineSettings& engine) {
  if (!flags.fpdt)
    return options.report_ignored({kChunkSize, kOffloadChunks},
                                  "without --ds-sequence-parallel-fpdt");
  if (const char* obstacle = obstacle_to_fpdt(engine)) {
    refuse("{} does not work with {}; try --recompute-granularity full with {}", kFpdt, obstacle,
           kOffload);
  }
  Recomputation& settings = engine.layout.recomputation;
  settings.chunk_tokens = flags.settings.chunk_tokens;
  settings.offloads_chunks = flags.settings.offloads_chunks;
  if (settings.granularity != Granularity::kSelective) return;
  settings.granularity = Granularity::kNone;
  options.report_ignored({"--recompute-granularity", "--recompute-activations"},
                         "with --ds-sequence-parallel-fpdt, which already recomputes each chunk");
}

void set_checkpoint_storage(const Options& options, const RecomputeFlags& flags, Layout& layout) {
  Recomputation& settings = layout.recomputation;
  if (settings.granularity != Granularity::kFull && !flags.fpdt) {
    return options.report_ignored({kOffload, kPartition, kDistribute, kOldDistribute},
                                  "without full recomputation");
  }
  settings.offloads = flags.settings.offloads || settings.offloads_chunks;
  if (layout.mesh.tensor == 1 || layout.sequence_parallel) {
    return options.report_ignored(
        {kPartition, kDistribute, kOldDistribute},
        layout.sequence_parallel
            ? "with --sequence-parallel, which already partitions the activations"
            : "without tensor parallelism");
  }
  settings.partitions = flags.settings.partitions;
}

Recomputation to_recomputation(const Options& options, const RecomputeFlags& flags) {
  Recomputation settings{flags.settings.granularity, flags.settings.method, flags.settings.layers};
  const bool is_full = flags.full || settings.granularity == Granularity::kFull;
  const bool is_selective = flags.selective || settings.granularity == Granularity::kSelective;
  if (is_full && is_selective) {
    refuse("{} asks for full recomputation and {} for selective; give one",
           flags.full ? "--checkpoint-activations" : "--recompute-granularity",
           flags.selective ? "--recompute-activations" : "--recompute-granularity");
  }
  if (!is_full) {
    options.report_ignored(
        {"--recompute-method", "--recompute-num-layers", "--checkpoint-num-layers"},
        "without full recomputation");
    return {.granularity = is_selective ? Granularity::kSelective : Granularity::kNone};
  }
  if (options.given("--checkpoint-num-layers")) {
    if (options.given("--recompute-num-layers") && settings.layers != flags.full_layers) {
      refuse("--checkpoint-num-layers {} contradicts --recompute-num-layers {}", flags.full_layers,
             settings.layers);
    }
    settings.layers = flags.full_layers;
  }
  settings.granularity = Granularity::kFull;
  return settings;
}

}  // namespace

const char* obstacle_to_fpdt(const EngineSettings& engine) {
  const ModelConfig& model = *engine.model;
  if (!model.attention.mask.is_causal || model.depths().size() > 1)
    return "--model bert, t5 or bart, whose attention is bidirectional";
  if (model.experts.any()) return "--num-experts, whose routers need a whole micro-batch";
  if (model.attention.mask.window > 0 && model.attention.mask.window < engine.seq_length)
    return "a sliding window that is shorter than --seq-length";
  if (const ModelConfigPtr& teacher = engine.distillation.teacher;
      teacher && obstacle_to_fpdt({.model = teacher, .seq_length = engine.seq_length}) != nullptr)
    return "a teacher that has experts, or a sliding window that is shorter than --seq-length";
  if (engine.layout.mesh.context > 1)
    return "--context-parallel-size, which gives no rank a sequence's chunks in order";
  if (engine.layout.zero_bubble)
    return "--enable-zbh1-pipeline, which would keep the activations of every chunk";
  return nullptr;
}

void add_recompute_flags(Options& options, RecomputeFlags& flags) {
  options.section("Activation recomputation, or gradient checkpointing (results do not change)",
                  OnResume::kPerJob);
  options.choice("--recompute-granularity", flags.settings.granularity,
                 {{"full", Granularity::kFull}, {"selective", Granularity::kSelective}},
                 "Saves memory by recomputing activations in the backward pass: full recomputes "
                 "whole blocks, and selective only the attention output.");
  options.choice("--recompute-method", flags.settings.method,
                 {{"uniform", Method::kUniform}, {"block", Method::kBlock}},
                 "With full recomputation, uniform checkpoints all blocks in groups of "
                 "--recompute-num-layers, and block recomputes only that many blocks per stage.");
  options.add("--recompute-num-layers", flags.settings.layers, kPositive,
              "The number of blocks for --recompute-method.");
  options.toggle("--recompute-activations", flags.selective,
                 "The same as --recompute-granularity selective.");
  options.toggle("--checkpoint-activations", flags.full,
                 "The same as --recompute-granularity full.");
  options.add("--checkpoint-num-layers", flags.full_layers, kPositive,
              "The same as --recompute-num-layers.");
  options.toggle(kOffload, flags.settings.offloads,
                 "Offloads the activation checkpoints of full recomputation to host memory.");
  options.toggle(kPartition, flags.settings.partitions,
                 "Partitions the activation checkpoints across the tensor-parallel ranks.");
  for (const char* name : {kDistribute, kOldDistribute})
    options.toggle(name, flags.settings.partitions, "The same as --partition-activations.");
  options.toggle(kFpdt, flags.fpdt,
                 "FPDT, for very long sequences: each block runs and recomputes one chunk of the "
                 "micro-batch at a time.");
  options.add(kChunkSize, flags.settings.chunk_tokens, kPositive,
              "Tokens per FPDT chunk, summed over the ranks that share it.");
  options.toggle(kOffloadChunks, flags.settings.offloads_chunks,
                 "Offloads the inactive FPDT chunks to host memory.");
}

void set_recomputation(const Options& options, const RecomputeFlags& flags,
                       EngineSettings& engine) {
  engine.layout.recomputation = to_recomputation(options, flags);
  set_fpdt(options, flags, engine);
  set_checkpoint_storage(options, flags, engine.layout);
}

}  // namespace megalith

#include "config/flags/recompute.h"

#include "base/error.h"
#include "engine/engine.h"

namespace megalith {
namespace {

constexpr const char* kOffload = "--checkpoint-in-cpu";
constexpr const char* kPartition = "--partition-activations";
constexpr const char* kDistribute = "--distribute-saved-activations";
constexpr const char* kOldDistribute = "--distribute-checkpointed-activations";
constexpr const char* kFpdt = "--ds-sequence-parallel-fpdt";
constexpr const char* kChunkSize = "--ds-sequence-parallel-fpdt-chunk-size";
constexpr const char* kOffloadChunks = "--ds-sequence-parallel-fpdt-offloading";

void set_chunks(const Options& options, const LongSequenceFlags& flags, EngineSettings& engine) {
  if (!flags.fpdt)
    return options.report_idle({kChunkSize, kOffloadChunks}, "without --ds-sequence-parallel-fpdt");
  if (const char* obstacle = obstacle_to_fpdt(engine)) {
    refuse("{} does not work with {}; try --recompute-granularity full with {}", kFpdt, obstacle,
           kOffload);
  }
  Recomputation& settings = engine.layout.recomputation;
  settings.chunk_tokens = flags.chunk_tokens;
  settings.offloads_chunks = flags.offloads_chunks;
  if (settings.granularity != Recomputation::Granularity::kSelective) return;
  settings.granularity = Recomputation::Granularity::kNone;
  options.report_idle({"--recompute-granularity", "--recompute-activations"},
                      "with --ds-sequence-parallel-fpdt, which already recomputes each chunk");
}

void set_shelf(const Options& options, const LongSequenceFlags& flags, Layout& layout) {
  Recomputation& settings = layout.recomputation;
  if (settings.granularity != Recomputation::Granularity::kFull && !flags.fpdt) {
    return options.report_idle({kOffload, kPartition, kDistribute, kOldDistribute},
                               "without full recomputation");
  }
  settings.offloads = flags.offloads || settings.offloads_chunks;
  if (layout.mesh.tensor == 1 || layout.shards_tokens) {
    return options.report_idle({kPartition, kDistribute, kOldDistribute},
                               layout.shards_tokens
                                   ? "with --sequence-parallel, which already splits the stream"
                                   : "without tensor parallelism");
  }
  settings.partitions = flags.partitions;
}

}  // namespace

void add_long_sequence_flags(Options& options, LongSequenceFlags& flags) {
  options.toggle(kOffload, flags.offloads, "What full recomputation keeps waits in host memory.");
  options.toggle(kPartition, flags.partitions, "It is split over the tensor-parallel ranks.");
  for (const char* name : {kDistribute, kOldDistribute})
    options.toggle(name, flags.partitions, "The same as --partition-activations.");
  options.toggle(kFpdt, flags.fpdt,
                 "FPDT: each block runs, and recomputes, one chunk of a micro-batch at a time.");
  options.add(kChunkSize, flags.chunk_tokens, kPositive,
              "The tokens in a chunk, over all the ranks that share it.");
  options.toggle(kOffloadChunks, flags.offloads_chunks, "The other chunks wait in host memory.");
}

const char* obstacle_to_fpdt(const EngineSettings& engine) {
  const ModelSettings& model = engine.model;
  if (model.family != Family::kGpt) return "--model bert, t5 or bart, whose tokens see later ones";
  if (model.experts.any()) return "--num-experts, whose routers weigh a whole micro-batch";
  if (model.window > 0 && model.window < engine.seq_length)
    return "a sliding window that is shorter than --seq-length";
  if (engine.layout.zero_bubble)
    return "--enable-zbh1-pipeline, which would keep the activations of every chunk";
  return nullptr;
}

void set_long_sequences(const Options& options, const LongSequenceFlags& flags,
                        EngineSettings& engine) {
  set_chunks(options, flags, engine);
  set_shelf(options, flags, engine.layout);
}

using Granularity = Recomputation::Granularity;
using Method = Recomputation::Method;

void add_recompute_flags(Options& options, RecomputeFlags& flags) {
  options.section("Recomputation, which changes no result", OnResume::kPerJob);
  options.choice("--recompute-granularity", flags.settings.granularity,
                 {{"full", Granularity::kFull}, {"selective", Granularity::kSelective}},
                 "What the backward pass computes again: whole blocks, or attention's output.");
  options.choice("--recompute-method", flags.settings.method,
                 {{"uniform", Method::kUniform}, {"block", Method::kBlock}},
                 "With full: all blocks in groups of --recompute-num-layers, or only that many.");
  options.add("--recompute-num-layers", flags.settings.layers, kPositive,
              "See --recompute-method.");
  options.toggle("--recompute-activations", flags.selective,
                 "The same as --recompute-granularity selective.");
  options.toggle("--checkpoint-activations", flags.full,
                 "The same as --recompute-granularity full.");
  options.add("--checkpoint-num-layers", flags.full_layers, kPositive,
              "The same as --recompute-num-layers.");
  add_long_sequence_flags(options, flags.long_sequences);
}

Recomputation to_recomputation(const Options& options, const RecomputeFlags& flags) {
  Recomputation settings = flags.settings;
  const bool is_full = flags.full || settings.granularity == Granularity::kFull;
  const bool is_selective = flags.selective || settings.granularity == Granularity::kSelective;
  if (is_full && is_selective) {
    refuse("{} asks for full recomputation and {} for selective; give one",
           flags.full ? "--checkpoint-activations" : "--recompute-granularity",
           flags.selective ? "--recompute-activations" : "--recompute-granularity");
  }
  if (!is_full) {
    options.report_idle({"--recompute-method", "--recompute-num-layers", "--checkpoint-num-layers"},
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

}  // namespace megalith

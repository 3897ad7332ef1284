#include "config/flags/long_sequence.h"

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

}  // namespace megalith

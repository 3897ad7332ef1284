#include "config/flags/recompute.h"

#include "base/error.h"

namespace megalith {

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

// megalith eval: loss and perplexity over whole token files.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "config/flags/data.h"
#include "config/flags/device.h"
#include "config/flags/files.h"
#include "config/flags/layout.h"
#include "config/job.h"
#include "infer/score.h"

namespace megalith::cli {
namespace {

void add_sample_flags(Options& options, ScoringSettings& settings) {
  options.section("Samples");
  options.add("--seq-length", settings.seq_length, kSize,
              "Tokens per sample. Default: the training sequence length, or for a Hugging Face "
              "folder the model's maximum, up to 4096.");
  options.add("--micro-batch-size", settings.micro_batch_size, kSize,
              "Samples per forward pass on each rank. It affects the result only for MoE layers "
              "with an expert capacity. Default: as many as make 4096 tokens.");
  add_reset_flags(options, settings.eod_rules);
  options.on_resume(OnResume::kInherited, {"--reset-position-ids", "--reset-attention-mask"});
}

/// Reports the layout flags that have no effect in evaluation, which has no backward pass.
Layout without_training(const Options& options, Layout layout) {
  report_ignored_layout_flags(options, layout);
  if (layout.zero_bubble) options.report_ignored({"--enable-zbh1-pipeline"}, "in eval");
  if (layout.eager_1f1b) options.report_ignored({"--enable-eager-1f1b"}, "in eval");
  options.report_ignored({"--offload-optimizer", "--cpu-optimizer"}, "in eval");
  if (layout.offload.parameters != MemoryTier::kDisk)
    options.report_ignored({"--nvme-path"}, "without --offload-param nvme");
  if (const int64_t stage = layout.zero_stage; stage == 1 || stage == 2) {
    note("no effect in eval: ZeRO stage {}; only --zero-stage 3 shards the weights", stage);
    if (layout.mesh.shards > 0)
      options.report_ignored({"--zero-shard-size"}, "in eval below ZeRO stage 3");
    layout.zero_stage = layout.mesh.shards = 0;
  }
  return layout;
}

void print_score(const Score& result, bool as_json) {
  const double perplexity = std::exp(result.loss);
  if (as_json) {
    return fmt::print("{}\n", to_json_line({{"loss", result.loss},
                                            {"perplexity", perplexity},
                                            {"tokens", result.tokens},
                                            {"seq_length", result.seq_length}}));
  }
  fmt::print("loss {:.6f} | perplexity {:.4f} | tokens {} | sequence length {}\n", result.loss,
             perplexity, result.tokens, result.seq_length);
}

}  // namespace

void run_eval(Arguments arguments, World& world) {
  Path folder;
  DataFlags data;
  bool as_json = false;
  ScoringSettings settings;
  DeviceSettings device;
  std::string backend;
  PrecisionFlags precision;
  LayoutFlags layout;
  Options options(
      "eval", "Computes a model's loss and perplexity over all tokens of the given token files.",
      "megalith eval --load checkpoints --data-path held_out_text_document --json");
  add_load_flag(options, folder);
  options.add("--data-path", data.paths, "The prefixes of one or more token files.");
  options.require({"--data-path"});
  options.toggle("--json", as_json, "Print one JSON object.");
  add_sample_flags(options, settings);
  add_device_flags(options, device);
  add_backend_flag(options, backend);
  add_precision_flags(options, precision);
  options.toggle("--reproducible-sums", settings.is_reproducible,
                 "The loss has the same bits on any number of data-parallel ranks.");
  add_layout_flags(options, layout);
  options.parse(arguments);
  settings.paths = to_data_settings(data).paths;
  settings.type = precision.type();

  const SavedModel saved = open_model(world, folder);
  if (saved.is_checkpoint) inherit_flags(options, Checkpoint(saved.folder));
  settings.layout = without_training(options, to_layout(layout, *saved.config, world.size()));
  const auto tokenizer = supported_tokenizer(saved);
  print_score(score(world, *open_rank(world, device, backend), saved, tokenizer.get(), settings),
              as_json);
}

}  // namespace megalith::cli

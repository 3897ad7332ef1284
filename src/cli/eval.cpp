// megalith eval: loss and perplexity over whole token files, and scores on benchmark tasks.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "config/flags/data.h"
#include "config/flags/device.h"
#include "config/flags/files.h"
#include "config/flags/layout.h"
#include "config/inheritance.h"
#include "infer/score.h"
#include "monitor/log_lines.h"

namespace megalith::cli {
namespace {

void add_sample_flags(Options& options, ScoringSettings& settings) {
  options.section("Samples");
  options.add("--seq-length", settings.seq_length, kSize,
              "Tokens per sample. Default: the training sequence length, or for a Hugging Face "
              "folder the model's maximum, which for token files is capped at 4096.");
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

void print_json(const std::optional<Score>& result, const std::vector<TaskRecord>& tasks) {
  Json all;
  if (result) {
    all = {{"loss", result->loss},
           {"perplexity", std::exp(result->loss)},
           {"tokens", result->tokens},
           {"seq_length", result->seq_length}};
  }
  for (const TaskRecord& record : tasks) {
    for (const auto& [name, value] : record.metrics) all["tasks"][record.task][name] = value;
  }
  fmt::print("{}\n", to_json_line(all));
}

void print_lines(const std::optional<Score>& result, const std::vector<TaskRecord>& tasks) {
  if (result) {
    fmt::print("loss {:.6f} | perplexity {:.4f} | tokens {} | sequence length {}\n", result->loss,
               std::exp(result->loss), result->tokens, result->seq_length);
  }
  for (const TaskRecord& record : tasks)
    fmt::print("task {} | {}\n", record.task, task_metrics_text(record));
}

}  // namespace

void run_eval(Arguments arguments, World& world) {
  Path folder;
  bool uses_ema = false;
  DataFlags data;
  std::vector<std::string> task_paths;
  TokenizerSettings tokenizer_flags;
  bool as_json = false;
  ScoringSettings settings;
  DeviceSettings device;
  std::string backend;
  PrecisionFlags precision;
  LayoutFlags layout;
  Options options("eval",
                  "Computes a model's loss and perplexity over all tokens of the given token "
                  "files, or its scores on benchmark tasks.",
                  "megalith eval --load checkpoints --data-path held_out_text_document --json");
  add_load_flag(options, folder);
  add_ema_flag(options, uses_ema);
  options.add("--data-path", data.paths, "The prefixes of one or more token files.");
  options.add("--tasks", task_paths,
              "Task files in JSON Lines: multiple choice (context, choices, answer), last words "
              "(context, target), or texts for bits per byte (text).");
  options.toggle("--json", as_json, "Prints one JSON object.");
  add_sample_flags(options, settings);
  add_device_flags(options, device);
  add_backend_flag(options, backend);
  add_precision_flags(options, precision);
  options.toggle("--reproducible-sums", settings.is_reproducible,
                 "The loss has the same bits on any number of data-parallel ranks.");
  add_layout_flags(options, layout);
  add_tokenizer_flags(options, tokenizer_flags);
  options.parse(arguments);
  if (data.paths.empty() && task_paths.empty()) refuse("--data-path or --tasks is needed");
  if (data.paths.empty()) {
    options.report_ignored(
        {"--reset-position-ids", "--reset-attention-mask", "--reproducible-sums"},
        "without --data-path");
  } else {
    settings.paths = to_data_settings(data).paths;
    report_ignored_for_conversations(options, {"--reset-position-ids", "--reset-attention-mask"},
                                     settings.paths);
  }
  settings.type = precision.type();

  SavedModel saved = open_model(world, folder);
  if (uses_ema) use_ema(world, saved);
  if (saved.is_checkpoint) inherit_flags(options, Checkpoint(saved.folder));
  settings.layout = without_training(options, to_layout(layout, *saved.config, world.size()));
  const bool needs_tokenizer =
      !task_paths.empty() || std::ranges::any_of(options.names_in("Tokenizer"),
                                                 [&](auto name) { return options.given(name); });
  const auto tokenizer =
      needs_tokenizer ? choose_tokenizer(saved, tokenizer_flags) : supported_tokenizer(saved);
  const std::vector<BenchmarkTask> tasks =
      read_tasks(world, task_paths, saved, tokenizer.get(), settings);
  const std::unique_ptr<Device> opened = open_rank(world, device, backend);
  std::optional<Score> result;
  if (!settings.paths.empty()) result = score(world, *opened, saved, tokenizer.get(), settings);
  const std::vector<TaskRecord> records = score_tasks(world, *opened, saved, tasks, settings);
  as_json ? print_json(result, records) : print_lines(result, records);
}

}  // namespace megalith::cli

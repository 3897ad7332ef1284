#include "infer/score.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/integers.h"
#include "data/full_pass.h"
#include "infer/batch_limits.h"
#include "infer/task_scoring.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

/// For a model whose trained length is not known. Some allow 131,072 positions, and attention over
/// so many would take hours.
constexpr int64_t kLongestDefault = 4096;

DataSettings data_settings(const SavedModel& saved, const Tokenizer* tokenizer,
                           const ScoringSettings& settings) {
  const int64_t usual =
      saved.seq_length.value_or(std::min(saved.config->max_positions, kLongestDefault));
  DataSettings data{.paths = settings.paths,
                    .eod_rules = settings.eod_rules,
                    .seq_length = settings.seq_length.value_or(usual),
                    .vocabulary_size = saved.config->vocabulary.size,
                    .objective = saved.objective(),
                    .noise = {.short_probability = 0}};
  if (has_source(saved.objective())) data.decoder_length = data.seq_length;
  if (!packs_documents(data.objective) &&
      (data.eod_rules.reset_positions || data.eod_rules.reset_attention)) {
    note("no effect without --model gpt: --reset-position-ids, --reset-attention-mask");
    data.eod_rules = {};
  }
  if (data.eod_rules.reset_positions && saved.config->positions != nn::Positions::kLearned) {
    note("no effect without a learned position table: --reset-position-ids");
    data.eod_rules.reset_positions = false;
  }
  if (tokenizer != nullptr) {
    data.eod = tokenizer->eod();
    data.tokenizer_fingerprint = tokenizer->stamp().fingerprint;
    data.roles = tokenizer->roles();
  }
  if (!data.eod && !saved.special_ids.eods.empty()) data.eod = saved.special_ids.eods.front();
  return data;
}

double sum_losses(Device& device, Mesh& mesh, Engine& model, FullPass& pass, bool is_exact) {
  const Tensor value = zero_totals(device, {1, 1});
  const Tensor total = is_exact ? exact_sum::zeros(device, 1) : value;
  std::vector<HostBatch> batches(kBatchesPerStage * mesh.pipeline.size());
  for (size_t count = batches.size(); count == batches.size();) {
    count = 0;
    while (count < batches.size() && pass.next(batches[count])) ++count;
    if (count > 0) model.evaluate(std::span(batches).first(count), {{{kLmLoss, {total}}}});
  }
  mesh.all.all_reduce(total).wait();
  if (is_exact) launch(device, RoundExactSums{total, value});
  double sum = 0;
  device.download(value, &sum);
  return sum;
}

int64_t longest_sequence(const BenchmarkTask& task) {
  int64_t longest = 0;
  for (const BenchmarkTask::Request& request : task.requests)
    longest = std::max({longest, std::ssize(request.source), std::ssize(request.inputs)});
  return longest;
}

TaskRecord finite_scores(const BenchmarkTask& task, Engine& model, Mesh& mesh,
                         int64_t batch_tokens) {
  TaskRecord record = *score_task(task, model, mesh, batch_tokens);
  if (std::isnan(record.metrics.front().value)) {
    fail(
        "the scores of {} are not finite: the model's weights are broken, or overflow under --fp16",
        task.name);
  }
  return record;
}

}  // namespace

Score score(World& world, Device& device, const SavedModel& saved, const Tokenizer* tokenizer,
            const ScoringSettings& settings) {
  const Dataset dataset(data_settings(saved, tokenizer, settings), {},
                        std::bind_front(&World::share_work, &world));
  for (const std::string& line : dataset.warnings()) note("warning: {}", line);
  const int64_t length = dataset.settings().seq_length;
  check_positions(*saved.config, length, fmt::format("--seq-length {}", length));
  Mesh mesh(world, device, settings.layout.mesh);
  FullPass pass(dataset, settings.micro_batch_size.value_or(divide_up(kTokensPerBatch, length)),
                mesh.data_size(), mesh.data_rank());
  const bool is_packed = packs_documents(saved.objective()) && !dataset.has_conversations();
  const auto model =
      load_model(device, mesh, saved, settings.type,
                 is_packed ? std::min(length, pass.targets()) : length, settings.layout);
  const double loss = sum_losses(device, mesh, *model, pass, settings.is_reproducible) /
                      static_cast<double>(pass.targets());
  if (!std::isfinite(loss)) {
    fail("the loss is not finite: the model's weights are broken, or overflow under --fp16");
  }
  return {loss, pass.targets(), length};
}

std::vector<BenchmarkTask> read_tasks(World& world, std::span<const std::string> paths,
                                      const SavedModel& saved, const Tokenizer* tokenizer,
                                      const ScoringSettings& settings) {
  if (paths.empty()) return {};
  const int64_t usual = saved.seq_length.value_or(saved.config->max_positions);
  TaskModel model{*saved.config, tokenizer, settings.seq_length.value_or(usual)};
  check_positions(*saved.config, model.seq_length,
                  fmt::format("--seq-length {}", model.seq_length));
  const std::vector<int32_t> start = special_token_ids(saved, tokenizer).decoder_start;
  if (!start.empty()) model.decoder_start = start.front();
  return read_tasks(world, paths, model, "--tasks");
}

std::vector<TaskRecord> score_tasks(World& world, Device& device, const SavedModel& saved,
                                    std::span<const BenchmarkTask> tasks,
                                    const ScoringSettings& settings) {
  if (tasks.empty()) return {};
  Mesh mesh(world, device, settings.layout.mesh);
  std::vector<TaskRecord> records(tasks.size());
  for (const bool is_long : {false, true}) {
    std::vector<size_t> chosen;
    int64_t longest = 0;
    for (size_t i = 0; i < tasks.size(); ++i) {
      const int64_t own = longest_sequence(tasks[i]);
      if (needs_long_rope(*saved.config, own) != is_long) continue;
      chosen.push_back(i);
      longest = std::max(longest, own);
    }
    if (chosen.empty()) continue;
    const auto model = load_model(device, mesh, saved, settings.type, longest, settings.layout);
    const int64_t batch_tokens =
        settings.micro_batch_size ? *settings.micro_batch_size * longest : kTokensPerBatch;
    for (const size_t i : chosen) records[i] = finite_scores(tasks[i], *model, mesh, batch_tokens);
  }
  return records;
}

}  // namespace megalith

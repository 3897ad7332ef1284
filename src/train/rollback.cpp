#include "train/rollback.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

/// The latest checkpoint before every iteration that a spike at `iteration` skips, or else the
/// oldest.
auto rollback_target(const SpikeRule& rule, const std::vector<int64_t>& checkpoints,
                     int64_t iteration) {
  const auto too_late = std::ranges::upper_bound(checkpoints, iteration - rule.skip_iterations);
  return too_late == checkpoints.begin() ? too_late : too_late - 1;
}

Start open_checkpoint(World& world, const Path& folder) {
  std::optional<Checkpoint> checkpoint;
  world.together([&] { checkpoint.emplace(folder); });
  return {
      .folder = folder,
      .weights = checkpoint->weights(world),
      .optimizer_state = checkpoint->optimizer_state(world),
      .progress = progress_from(checkpoint->training().value("progress", Json()), folder.string()),
      .lineage = checkpoint->lineage()};
}

/// If the best checkpoint is lost, a later one still undoes the spike itself.
Start open_rollback_checkpoint(World& world, const Job& job, const Progress& progress) {
  const std::vector<int64_t>& checkpoints = progress.rollback_checkpoints;
  for (auto candidate = rollback_target(job.loop.spike_rule, checkpoints, progress.iteration);
       candidate != checkpoints.end(); ++candidate) {
    try {
      return open_checkpoint(world, saved_folder(job.save_folder, *candidate));
    } catch (const InputError& error) {
      note("warning: cannot roll back to iteration {}: {}", *candidate, error.what());
    }
  }
  fail(
      "there is a spike at iteration {}, and no intact checkpoint to roll back to in --save {}; "
      "resume an older one with --train-range-to-skip",
      progress.iteration, job.save_folder.string());
}

/// The samples consumed by the end of `iteration`, in a run that continues from `from`.
int64_t samples_after(const BatchSizes& sizes, const RunPosition& from, int64_t iteration) {
  int64_t samples = from.samples;
  for (int64_t i = from.iteration; i < iteration; ++i) samples += sizes.after(samples);
  return samples;
}

}  // namespace

std::string samples_command(const Job& job, const std::vector<int64_t>& starts, int64_t count) {
  std::string command = "megalith samples";
  for (const std::string& word : job.arguments) command += " " + shell_quote(word);
  // That order depends on the batch, whose default depends on the number of ranks.
  if (job.data.order == DataOrder::kMegatron)
    command += fmt::format(" --global-batch-size {}", job.batch_sizes.global);
  return command + fmt::format(" --start {} --count {}{}", fmt::join(starts, " "), count,
                               job.tokenizer ? " --text" : "");
}

void start_spike_detection(const Job& job, Progress& progress) {
  const bool is_on = job.loop.spike_rule.is_on();
  if (!is_on) progress.spike_detector = {};
  std::vector<int64_t>& checkpoints = progress.rollback_checkpoints;
  if (!checkpoints.empty() && (!is_on || !lies_in(job.start.folder, job.save_folder)))
    checkpoints.clear();
}

std::optional<Spike> detect_spike(const Job& job, const IterationRecord& record,
                                  Progress& progress) {
  const SpikeRule& rule = job.loop.spike_rule;
  // A step without targets has a loss of 0, beside which every other step would be a spike.
  if (!rule.is_on() || record.skipped || record.losses.lm() == 0) return std::nullopt;
  return progress.spike_detector.observe(rule, record.losses.lm(), record.gradient_norm);
}

// A checkpoint at the first step of the history is early enough, since a spike skips at most
// `window` iterations.
bool needs_rollback_checkpoint(const Progress& progress) {
  return progress.rollback_checkpoints.empty() && !progress.spike_detector.losses.empty();
}

void add_rollback_checkpoint(const Job& job, Progress& progress) {
  const SpikeRule& rule = job.loop.spike_rule;
  std::vector<int64_t>& checkpoints = progress.rollback_checkpoints;
  if (!rule.is_on() || (!checkpoints.empty() && checkpoints.back() == progress.iteration)) return;
  checkpoints.push_back(progress.iteration);
  checkpoints.erase(checkpoints.begin(),
                    rollback_target(rule, checkpoints, progress.iteration + 1));
}

Rollback plan_rollback(World& world, const Job& job, const Progress& progress, const Spike& spike) {
  const SpikeRule& rule = job.loop.spike_rule;
  const int64_t last = progress.iteration;
  if (std::ssize(progress.spikes) >= rule.max_rollbacks) {
    fail(
        "{} spiked to {:.6g} at iteration {}, from a median of {:.6g}, and the run has used all "
        "its {} rollbacks; try a lower --lr, or raise --spike-max-rollbacks",
        spike.measure, spike.value, last, spike.median, progress.spikes.size());
  }
  Start start = open_rollback_checkpoint(world, job, progress);
  const RunPosition from = position_of(start.progress);
  SkippedBatches skipped{
      .iterations = {std::max(last - rule.skip_iterations, from.iteration) + 1, last},
      .data = start.progress.training_data};
  skipped.first_sample = samples_after(job.batch_sizes, from, skipped.iterations.first - 1);
  skipped.samples = samples_after(job.batch_sizes, from, last) - skipped.first_sample;

  const std::vector<int64_t>& checkpoints = progress.rollback_checkpoints;
  start.progress.spikes = progress.spikes;
  start.progress.spikes.push_back(skipped);
  start.progress.rollback_checkpoints = {from.iteration};
  return {std::move(start),
          {.iteration = last,
           .measure = std::string(spike.measure),
           .value = spike.value,
           .median = spike.median,
           .first_iteration = skipped.iterations.first,
           .first_sample = skipped.first_sample,
           .samples = skipped.samples,
           .command = samples_command(job, {skipped.first_sample}, skipped.samples),
           .checkpoint = from},
          {std::ranges::upper_bound(checkpoints, from.iteration), checkpoints.end()}};
}

}  // namespace megalith

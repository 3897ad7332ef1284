#include "train/rollback.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/save_layout.h"

namespace megalith {
namespace {

/// The last of the refuges from before all that a spike at `iteration` skips, or else the first.
auto refuge_for(const SpikeRule& rule, const std::vector<int64_t>& refuges, int64_t iteration) {
  const auto too_late = std::ranges::upper_bound(refuges, iteration - rule.reach);
  return too_late == refuges.begin() ? too_late : too_late - 1;
}

Start open_refuge(World& world, const Path& folder) {
  std::optional<Checkpoint> checkpoint;
  world.together([&] { checkpoint.emplace(folder); });
  return {
      .folder = folder,
      .weights = checkpoint->weights(world),
      .optimizer_state = checkpoint->optimizer_state(world),
      .progress = progress_from(checkpoint->training().value("progress", Json()), folder.string()),
      .lineage = checkpoint->lineage()};
}

/// If the right one is lost, a later one still undoes the spike itself.
Start open_best_refuge(World& world, const Job& job, const Progress& progress) {
  const std::vector<int64_t>& refuges = progress.lookout.refuges;
  for (auto refuge = refuge_for(job.loop.spike_rule, refuges, progress.iteration);
       refuge != refuges.end(); ++refuge) {
    try {
      return open_refuge(world, saved_folder(job.save_folder, *refuge));
    } catch (const InputError& error) {
      note("warning: cannot roll back to iteration {}: {}", *refuge, error.what());
    }
  }
  fail(
      "there is a spike at iteration {}, and no whole checkpoint to roll back to in --save {}; "
      "resume an older one with --train-range-to-skip",
      progress.iteration, job.save_folder.string());
}

/// The samples that have been consumed after `iteration`, by a run that goes on from `from`.
int64_t samples_after(const BatchSizes& sizes, const RunPosition& from, int64_t iteration) {
  int64_t samples = from.samples;
  for (int64_t i = from.iteration; i < iteration; ++i) samples += sizes.after(samples);
  return samples;
}

std::string samples_command(const Job& job, const Spike& spike) {
  std::string command = "megalith samples";
  for (const std::string& word : job.arguments) command += " " + shell_quote(word);
  // That order depends on the batch, whose default depends on the number of ranks.
  if (job.data.order == DataOrder::kMegatron)
    command += fmt::format(" --global-batch-size {}", job.batch_sizes.global);
  return command + fmt::format(" --start {} --count {}{}", spike.first_sample, spike.samples,
                               job.tokenizer ? " --text" : "");
}

}  // namespace

void start_lookout(const Job& job, Progress& progress) {
  if (!job.loop.spike_rule.is_on()) progress.lookout = {};
  if (!progress.lookout.refuges.empty() && !lies_in(job.start.folder, job.save_folder))
    progress.lookout.refuges.clear();
}

std::optional<Leap> look_for_spike(const Job& job, const IterationRecord& record,
                                   Progress& progress) {
  const SpikeRule& rule = job.loop.spike_rule;
  if (!rule.is_on() || record.skipped) return std::nullopt;
  return progress.lookout.detector.judge(rule, record.losses.lm, record.gradient_norm);
}

// The first update of the history is early enough, since no spike reaches further than the window.
bool lacks_refuge(const Progress& progress) {
  return progress.lookout.refuges.empty() && !progress.lookout.detector.losses.empty();
}

void add_refuge(const Job& job, Progress& progress) {
  const SpikeRule& rule = job.loop.spike_rule;
  std::vector<int64_t>& refuges = progress.lookout.refuges;
  if (!rule.is_on() || (!refuges.empty() && refuges.back() == progress.iteration)) return;
  refuges.push_back(progress.iteration);
  refuges.erase(refuges.begin(), refuge_for(rule, refuges, progress.iteration + 1));
}

RollBack plan_roll_back(World& world, const Job& job, const Progress& progress, const Leap& leap) {
  const SpikeRule& rule = job.loop.spike_rule;
  const int64_t last = progress.iteration;
  if (std::ssize(progress.spikes) >= rule.most_roll_backs) {
    fail(
        "{} leapt to {:.6g} at iteration {}, from a median of {:.6g}, and the run has had its {} "
        "roll-backs; try a lower --lr, or raise --spike-max-rollbacks",
        leap.measure, leap.value, last, leap.median, progress.spikes.size());
  }
  Start start = open_best_refuge(world, job, progress);
  const RunPosition from = moment_of(start.progress);
  Spike spike{.iterations = {std::max(last - rule.reach, from.iteration) + 1, last},
              .data = start.progress.training_data};
  spike.first_sample = samples_after(job.batch_sizes, from, spike.iterations.first - 1);
  spike.samples = samples_after(job.batch_sizes, from, last) - spike.first_sample;

  const std::vector<int64_t>& refuges = progress.lookout.refuges;
  start.progress.spikes = progress.spikes;
  start.progress.spikes.push_back(spike);
  start.progress.lookout.refuges = {from.iteration};
  return {std::move(start),
          {.iteration = last,
           .measure = std::string(leap.measure),
           .value = leap.value,
           .median = leap.median,
           .first_iteration = spike.iterations.first,
           .first_sample = spike.first_sample,
           .samples = spike.samples,
           .command = samples_command(job, spike),
           .checkpoint = from},
          {std::ranges::upper_bound(refuges, from.iteration), refuges.end()}};
}

}  // namespace megalith

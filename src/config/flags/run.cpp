#include "config/flags/run.h"

#include "base/error.h"
#include "config/flags/monitor.h"

namespace megalith {
namespace {

void add_timetable_flags(Options& options, RunFlags& flags) {
  options.section("Checkpoints and evaluation");
  options.add("--save-interval", flags.loop.save_interval, kPositive,
              "Iterations between checkpoints.");
  options.add("--keep-last", flags.retention.last, kPositive,
              "Removes all but this many checkpoints.");
  options.add("--keep-every", flags.retention.every, kPositive,
              "Spares those whose iteration is a multiple of this.");
  options.toggle("--no-save-optim", flags.saves_optimizer,
                 "Leaves the optimizer's state out of checkpoints.", false);
  options.toggle("--no-async-save", flags.saves_in_background,
                 "Makes training wait for each save, which spares a copy in host memory.", false);
  options.no_effect("--async-save", false, "saves go to disk in the background by default.");
  options.add("--audit-interval", flags.loop.audit_interval, kPositive,
              "Iterations between checks that all copies of a tensor have the same bits.");
  options.add("--eval-interval", flags.loop.evaluation_interval, kPositive,
              "Iterations between validations.");
  options.add("--eval-iters", flags.loop.evaluation_batches, kNotNegative,
              "Global batches in one validation; 0 for none.");
  options.add("--eval-micro-batch-size", flags.loop.evaluation_micro_size, kSize,
              "Samples in a micro-batch of those. Default: --micro-batch-size.");
  options.toggle("--skip-train", flags.loop.skips_training,
                 "Only evaluates the validation and test splits.");
  options.add("--train-range-to-skip", flags.skipped_ranges,
              "FIRST LAST [FIRST LAST ...]: iterations that use up their data without an update.");
  options.on_resume(OnResume::kPerJob, {"--save-interval", "--keep-last", "--keep-every",
                                        "--no-save-optim", "--no-async-save", "--audit-interval",
                                        "--eval-micro-batch-size", "--skip-train"});
}

void add_stop_flags(Options& options, LoopSettings& flags) {
  options.section("Stopping", OnResume::kPerJob);
  options.add("--exit-interval", flags.exit_interval, kPositive,
              "Saves and pauses when the iteration is a multiple of this.");
  options.add("--exit-duration-in-mins", flags.exit_minutes, kNotNegative,
              "Saves and pauses after the first iteration that ends this long after the launch.");
  options.add("--exit-margin-in-mins", flags.exit_margin_minutes, kNotNegative,
              "Saves and pauses this long before Slurm's or PBS's time limit. Default: a tenth of "
              "the job's time, and 5 at most.");
  options.add("--kill-switch-file", flags.kill_switch, "Saves and pauses once this file exists.");
  options.no_effect("--exit-signal-handler", false,
                    "SIGTERM, SIGUSR1 and Ctrl-C always make the run save and stop.");
}

std::vector<IterationRange> to_ranges(const std::vector<std::string>& words) {
  constexpr std::string_view kFlag = "--train-range-to-skip";
  if (words.size() % 2 != 0)
    refuse("{} takes pairs of a first and a last iteration, not {} numbers", kFlag, words.size());
  std::vector<IterationRange> ranges;
  for (size_t i = 0; i < words.size(); i += 2) {
    const IterationRange range{parse_number<int64_t>(kFlag, words[i], kPositive),
                               parse_number<int64_t>(kFlag, words[i + 1], kPositive)};
    if (range.first > range.last)
      refuse("{} {} {} ends before it begins; swap the two", kFlag, range.first, range.last);
    ranges.push_back(range);
  }
  return ranges;
}

void report_idle_flags(const Options& options, const Job& job) {
  if (job.loop.evaluation_batches == 0)
    options.report_idle({"--eval-interval", "--eval-micro-batch-size"}, "with --eval-iters 0");
  if (job.loop.skips_training) {
    options.report_idle({"--train-range-to-skip", "--exit-interval", "--exit-duration-in-mins",
                         "--kill-switch-file", "--audit-interval"},
                        "with --skip-train");
  }
  if (job.save_folder.empty() || job.loop.skips_training) {
    options.report_idle({"--save-interval", "--keep-last", "--keep-every", "--no-save-optim",
                         "--no-async-save", "--exit-margin-in-mins"},
                        job.save_folder.empty() ? "without --save" : "with --skip-train");
  } else if (!job.retention.last) {
    options.report_idle({"--keep-every"}, "without --keep-last");
  }
}

}  // namespace

void add_spike_flags(Options& options, SpikeRule& rule) {
  constexpr Range kFactor{.least = 1};
  constexpr Range kUpdates{.least = 1, .most = 10'000};
  options.section("Loss spikes");
  options.add("--spike-loss-factor", rule.loss_factor, kFactor,
              "Rolls back and skips the batches when the loss is above this many times its recent "
              "median.");
  options.add("--spike-grad-norm-factor", rule.norm_factor, kFactor,
              "The same for the gradient norm.");
  options.add("--spike-window", rule.window, kUpdates,
              "The updates of which that median is taken. The first so many are not judged.");
  options.add("--spike-skip-iters", rule.reach, kUpdates,
              "The iterations to skip, up to and with the spike; at most the window.");
  options.add("--spike-max-rollbacks", rule.most_roll_backs, {.least = 0, .most = 1000},
              "A spike after this many roll-backs in the whole run ends it.");
}

void settle_spike_rule(const Options& options, Job& job) {
  SpikeRule& rule = job.loop.spike_rule;
  if (job.loop.skips_training) {
    options.report_idle({"--spike-loss-factor", "--spike-grad-norm-factor"}, "with --skip-train");
    rule.loss_factor = rule.norm_factor = std::nullopt;
  }
  if (!rule.is_on()) {
    return options.report_idle({"--spike-window", "--spike-skip-iters", "--spike-max-rollbacks"},
                               "while no spikes are looked for");
  }
  const char* flag = rule.loss_factor ? "--spike-loss-factor" : "--spike-grad-norm-factor";
  if (job.save_folder.empty()) refuse("{} rolls back to a checkpoint, and so needs --save", flag);
  if (!job.saves_optimizer)
    refuse("{} rolls the optimizer back too; leave out --no-save-optim", flag);
  if (rule.reach > rule.window) {
    refuse("--spike-skip-iters {} must not be above --spike-window {}; lower it", rule.reach,
           rule.window);
  }
}

void add_run_flags(Options& options, RunFlags& flags) {
  options.section("Memory", OnResume::kPerJob);
  options.toggle("--skip-memory-check", flags.checks_memory,
                 "Starts a job even if plan's figures say that it cannot fit.", false);
  add_timetable_flags(options, flags);
  add_stop_flags(options, flags.loop);
  add_spike_flags(options, flags.loop.spike_rule);
  add_monitor_flags(options, flags.monitor);
}

void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job) {
  const auto [iteration, samples, tokens] = moment_of(job.start.progress);
  job.loop = flags.loop;
  job.loop.iterations =
      to_run_length(length, job.batch_sizes, job.data.seq_length, {iteration, samples, tokens})
          .iterations;
  job.loop.tokens = length.tokens;
  job.loop.skipped_ranges = to_ranges(flags.skipped_ranges);
  job.retention = flags.retention;
  job.saves_optimizer = flags.saves_optimizer;
  job.saves_in_background = flags.saves_in_background;
  job.monitor = to_monitor_settings(options, flags.monitor, job.save_folder);
  settle_spike_rule(options, job);
  report_idle_flags(options, job);
}

}  // namespace megalith

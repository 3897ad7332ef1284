#include "config/flags/run.h"

#include "base/error.h"
#include "config/flags/monitor.h"

namespace megalith {
namespace {

void add_save_and_eval_flags(Options& options, RunFlags& flags) {
  options.section("Checkpoints and evaluation");
  options.add("--save-interval", flags.loop.save_interval, kPositive,
              "Iterations between checkpoints.");
  options.add("--keep-last", flags.loop.retention.last, kPositive,
              "Keeps this many of the latest checkpoints and deletes older ones.");
  options.add("--keep-every", flags.loop.retention.every, kPositive,
              "With --keep-last, also keeps checkpoints whose iteration is a multiple of this.");
  options.toggle_off("--no-save-optim", flags.loop.saves_optimizer,
                     "Leaves the optimizer state out of checkpoints.");
  options.toggle_off(
      "--no-async-save", flags.loop.saves_in_background,
      "Saves checkpoints synchronously, which avoids a copy of the state in host memory.");
  options.no_effect("--async-save", Arity::kNone,
                    "checkpoints are saved asynchronously by default.");
  options.add("--audit-interval", flags.loop.audit_interval, kPositive,
              "Iterations between checks that all replicas of each tensor are bitwise identical.");
  options.add("--eval-interval", flags.loop.evaluation_interval, kPositive,
              "Iterations between validations.");
  options.add("--eval-iters", flags.loop.evaluation_batches, kNotNegative,
              "Global batches per evaluation; 0 disables evaluation.");
  options.add("--eval-micro-batch-size", flags.loop.evaluation_micro_size, kSize,
              "The micro-batch size for evaluation. Default: --micro-batch-size.");
  options.add("--eval-tasks", flags.tasks,
              "Task files in JSON Lines, as for `eval --tasks`. They are scored at every "
              "--eval-interval and at the end, also with --eval-iters 0.");
  options.toggle("--skip-train", flags.loop.skips_training,
                 "Only evaluates the validation and test splits.");
  options.add("--train-range-to-skip", flags.skipped_ranges,
              "FIRST LAST [FIRST LAST ...]: ranges of iterations whose batches are skipped without "
              "an optimizer step.");
  options.on_resume(OnResume::kPerJob, {"--save-interval", "--keep-last", "--keep-every",
                                        "--no-save-optim", "--no-async-save", "--audit-interval",
                                        "--eval-micro-batch-size", "--skip-train"});
}

void add_stop_flags(Options& options, LoopSettings& flags) {
  options.section("Stopping", OnResume::kPerJob);
  options.add("--exit-interval", flags.exit_interval, kPositive,
              "Saves a checkpoint and exits when the iteration is a multiple of this.");
  options.add("--exit-duration-in-mins", flags.exit_minutes, kNotNegative,
              "Saves a checkpoint and exits after the first iteration that ends this long after "
              "the launch.");
  options.add("--exit-margin-in-mins", flags.exit_margin_minutes, kNotNegative,
              "Saves a checkpoint and exits this long before the Slurm or PBS time limit. Default: "
              "a tenth of the job's time, and at most 5.");
  options.add("--kill-switch-file", flags.kill_switch,
              "Saves a checkpoint and exits once this file exists.");
  options.no_effect("--exit-signal-handler", Arity::kNone,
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

void report_ignored_flags(const Options& options, const Job& job, bool has_tasks) {
  if (job.loop.evaluation_batches == 0 && !has_tasks)
    options.report_ignored({"--eval-interval", "--eval-micro-batch-size"}, "with --eval-iters 0");
  if (job.loop.skips_training) {
    options.report_ignored({"--train-range-to-skip", "--exit-interval", "--exit-duration-in-mins",
                            "--kill-switch-file", "--audit-interval"},
                           "with --skip-train");
  }
  if (job.save_folder.empty() || job.loop.skips_training) {
    options.report_ignored({"--save-interval", "--keep-last", "--keep-every", "--no-save-optim",
                            "--no-async-save", "--exit-margin-in-mins"},
                           job.save_folder.empty() ? "without --save" : "with --skip-train");
  } else if (!job.loop.retention.last) {
    options.report_ignored({"--keep-every"}, "without --keep-last");
  }
}

void add_spike_flags(Options& options, SpikeRule& rule) {
  constexpr Range kFactor{.least = 1};
  constexpr Range kUpdates{.least = 1, .most = 10'000};
  options.section("Loss spikes");
  options.add("--spike-loss-factor", rule.loss_factor, kFactor,
              "Rolls back to a checkpoint and skips the offending batches when the loss exceeds "
              "its recent median by this factor.");
  options.add("--spike-grad-norm-factor", rule.norm_factor, kFactor,
              "Like --spike-loss-factor, for the gradient norm.");
  options.add("--spike-window", rule.window, kUpdates,
              "The number of recent steps over which the median is taken. Detection starts once "
              "the window is full.");
  options.add("--spike-skip-iters", rule.skip_iterations, kUpdates,
              "The number of iterations to skip, ending with the spike. At most --spike-window.");
  options.add("--spike-max-rollbacks", rule.max_rollbacks, {.least = 0, .most = 1000},
              "The maximum number of rollbacks in the whole run. One more spike ends the run.");
}

/// Disables spike detection in a job that does not train, and refuses one that could not roll back.
void check_spike_rule(const Options& options, Job& job) {
  SpikeRule& rule = job.loop.spike_rule;
  if (job.loop.skips_training) {
    options.report_ignored({"--spike-loss-factor", "--spike-grad-norm-factor"},
                           "with --skip-train");
    rule.loss_factor = rule.norm_factor = std::nullopt;
  }
  if (!rule.is_on()) {
    return options.report_ignored({"--spike-window", "--spike-skip-iters", "--spike-max-rollbacks"},
                                  "without spike detection");
  }
  const char* flag = rule.loss_factor ? "--spike-loss-factor" : "--spike-grad-norm-factor";
  if (job.save_folder.empty()) refuse("{} rolls back to a checkpoint, and so needs --save", flag);
  if (!job.loop.saves_optimizer)
    refuse("{} rolls the optimizer back too; leave out --no-save-optim", flag);
  if (rule.skip_iterations > rule.window) {
    refuse("--spike-skip-iters {} must not be above --spike-window {}; lower it",
           rule.skip_iterations, rule.window);
  }
}

/// Makes the job a sweep that leaves the checkpoints, metrics and charts of --save as they are.
void set_lr_finder(const Options& options, MonitorSettings monitor, Job& job) {
  if (job.save_folder.empty()) refuse("--lr-finder needs --save, the folder for its results");
  if (job.loop.skips_training) refuse("give --lr-finder or --skip-train, not both");
  const Progress& progress = job.start.progress;
  const int64_t iterations = std::max<int64_t>(job.loop.iterations / 10, 1);
  note(
      "--lr-finder replaces the schedule with a sweep of {} iterations, without checkpoints, "
      "evaluation, rollbacks or charts",
      iterations);
  job.recipe.sweep = LrSweep{progress.schedule.iterations, iterations};
  job.lr_finder_folder = std::exchange(job.save_folder, {}) / "lr_finder";
  job.loop.iterations = progress.iteration + iterations;
  job.loop.tokens.reset();
  job.loop.evaluation_batches = 0;
  job.loop.spike_rule = {};
  options.report_ignored({"--metrics-file", "--eval-tasks"}, "with --lr-finder");
  monitor.metrics_file = job.lr_finder_folder / kMetricsFileName;
  job.monitor = to_monitor_settings(options, std::move(monitor), {});
  job.monitor.tensorboard = {};
  job.monitor.wandb = {};
  job.monitor.deepspeed = {};
}

}  // namespace

void add_run_flags(Options& options, RunFlags& flags) {
  options.section("Start-up", OnResume::kPerJob);
  options.toggle("--print-settings", flags.prints_settings,
                 "Prints every setting with its source, not only those that were given.");
  options.toggle_off(
      "--skip-memory-check", flags.checks_memory,
      "Starts the job even if the memory estimate says that it will run out of memory.");
  options.section("Learning rate finder", OnResume::kPerJob);
  options.toggle("--lr-finder", flags.finds_lr,
                 "In place of the run, raises the learning rate from 1e-6 to 1 over a tenth of its "
                 "iterations. It writes the losses and a plot to lr_finder in the --save folder.");
  add_save_and_eval_flags(options, flags);
  add_stop_flags(options, flags.loop);
  add_spike_flags(options, flags.loop.spike_rule);
  add_monitor_flags(options, flags.monitor);
}

void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job) {
  job.loop = flags.loop;
  job.loop.iterations =
      to_run_length(length, job.batch_sizes, job.data.seq_length, position_of(job.start.progress))
          .iterations;
  job.loop.tokens = length.tokens;
  if (job.recipe.cooldown) {
    job.loop.iterations = job.recipe.cooldown->last_iteration;
    job.loop.tokens.reset();
  }
  job.loop.skipped_ranges = to_ranges(flags.skipped_ranges);
  if (flags.finds_lr) return set_lr_finder(options, flags.monitor, job);
  job.monitor = to_monitor_settings(options, flags.monitor, job.save_folder);
  if (!options.given("--log-interval") && job.loop.iterations < job.monitor.log_interval)
    job.monitor.log_interval = std::max<int64_t>(job.loop.iterations / 10, 1);
  check_spike_rule(options, job);
  if (job.recipe.optimizer.ema_decay > 0 && !job.loop.saves_optimizer)
    refuse("--ema-decay's average is saved with the optimizer state; leave out --no-save-optim");
  report_ignored_flags(options, job, !flags.tasks.empty());
}

}  // namespace megalith

#include "config/flags/run.h"

#include "config/flags/monitor.h"
#include "config/flags/spike.h"

namespace megalith {
namespace {

void add_timetable_flags(Options& options, RunFlags& flags) {
  options.section("Timetable");
  options.add("--save-interval", flags.timetable.save_interval, kPositive,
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
  options.add("--audit-interval", flags.timetable.audit_interval, kPositive,
              "Iterations between checks that all copies of a tensor have the same bits.");
  options.add("--eval-interval", flags.timetable.evaluation_interval, kPositive,
              "Iterations between validations.");
  options.add("--eval-iters", flags.timetable.evaluation_batches, kNotNegative,
              "Global batches in one validation; 0 for none.");
  options.add("--eval-micro-batch-size", flags.timetable.evaluation_micro_size, kSize,
              "Samples in a micro-batch of those. Default: --micro-batch-size.");
  options.toggle("--skip-train", flags.timetable.skips_training,
                 "Only evaluates the validation and test splits.");
  options.add("--train-range-to-skip", flags.skipped_ranges,
              "FIRST LAST [FIRST LAST ...]: iterations that use up their data without an update.");
  options.on_resume(OnResume::kPerJob, {"--save-interval", "--keep-last", "--keep-every",
                                        "--no-save-optim", "--no-async-save", "--audit-interval",
                                        "--eval-micro-batch-size", "--skip-train"});
}

void add_stop_flags(Options& options, Timetable& flags) {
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
  if (job.timetable.evaluation_batches == 0)
    options.report_idle({"--eval-interval", "--eval-micro-batch-size"}, "with --eval-iters 0");
  if (job.timetable.skips_training) {
    options.report_idle({"--train-range-to-skip", "--exit-interval", "--exit-duration-in-mins",
                         "--kill-switch-file", "--audit-interval"},
                        "with --skip-train");
  }
  if (job.save_folder.empty() || job.timetable.skips_training) {
    options.report_idle({"--save-interval", "--keep-last", "--keep-every", "--no-save-optim",
                         "--no-async-save", "--exit-margin-in-mins"},
                        job.save_folder.empty() ? "without --save" : "with --skip-train");
  } else if (!job.retention.last) {
    options.report_idle({"--keep-every"}, "without --keep-last");
  }
}

}  // namespace

void add_run_flags(Options& options, RunFlags& flags) {
  options.section("Memory", OnResume::kPerJob);
  options.toggle("--skip-memory-check", flags.checks_memory,
                 "Starts a job even if plan's figures say that it cannot fit.", false);
  add_timetable_flags(options, flags);
  add_stop_flags(options, flags.timetable);
  add_spike_flags(options, flags.timetable.spike_rule);
  add_monitor_flags(options, flags.monitor);
}

void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job) {
  const auto [iteration, samples, tokens] = moment_of(job.start.progress);
  job.timetable = flags.timetable;
  job.timetable.iterations =
      to_run_length(length, job.batch_sizes, job.data.seq_length, {iteration, samples, tokens})
          .iterations;
  job.timetable.tokens = length.tokens;
  job.timetable.skipped_ranges = to_ranges(flags.skipped_ranges);
  job.retention = flags.retention;
  job.saves_optimizer = flags.saves_optimizer;
  job.saves_in_background = flags.saves_in_background;
  job.monitor = to_monitor_settings(options, flags.monitor, job.save_folder);
  settle_spike_rule(options, job);
  report_idle_flags(options, job);
}

}  // namespace megalith

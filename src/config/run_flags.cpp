#include "config/run_flags.h"

#include "config/monitor_flags.h"

namespace megalith {
namespace {

/// A length in samples counts on from where the run stands, as its batches may have had other
/// sizes.
int64_t iterations_of(const BatchFlags& flags, const BatchSizes& sizes, const Progress& progress) {
  if (!flags.samples) return required(flags.iterations, "--train-iters");
  return progress.iteration + sizes.batches_between(progress.training_data.samples, *flags.samples);
}

void set_outputs(const Options& options, const RunFlags& flags, Job& job) {
  job.retention = flags.retention;
  job.monitor = to_monitor_settings(options, flags.monitor, job.save_folder);
  if (job.save_folder.empty()) {
    options.report_idle({"--save-interval", "--keep-last", "--keep-every"}, "without --save");
    return;
  }
  if (!job.retention.last) options.report_idle({"--keep-every"}, "without --keep-last");
}

}  // namespace

void add_run_flags(Options& options, RunFlags& flags) {
  options.section("Timetable");
  options.add("--save-interval", flags.timetable.save_interval, kPositive,
              "Iterations between checkpoints.");
  options.add("--keep-last", flags.retention.last, kPositive,
              "Removes all but this many checkpoints.");
  options.add("--keep-every", flags.retention.every, kPositive,
              "Spares those whose iteration is a multiple of this.");
  options.add("--exit-interval", flags.timetable.exit_interval, kPositive,
              "Saves and pauses when the iteration is a multiple of this.");
  options.add("--exit-duration-in-mins", flags.timetable.exit_minutes, kNotNegative,
              "Saves and pauses after the first iteration that ends this long after the launch.");
  options.add("--audit-interval", flags.timetable.audit_interval, kPositive,
              "Iterations between checks that all copies of a tensor have the same bits.");
  options.add("--eval-interval", flags.timetable.evaluation_interval, kPositive,
              "Iterations between validations.");
  options.add("--eval-iters", flags.timetable.evaluation_batches, kNotNegative,
              "Global batches in one validation; 0 for none.");
  add_monitor_flags(options, flags.monitor);
}

void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job) {
  job.timetable = flags.timetable;
  job.timetable.iterations = iterations_of(length, job.batch_sizes, job.start.progress);
  if (job.timetable.evaluation_batches == 0)
    options.report_idle({"--eval-interval"}, "with --eval-iters 0");
  set_outputs(options, flags, job);
}

}  // namespace megalith

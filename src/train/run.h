// The training loop. After each step it logs, evaluates, saves and checks whether to stop, in that
// order. All ranks must make the same calls.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "train/evaluator.h"
#include "train/job.h"
#include "train/lr_finder.h"
#include "train/saver.h"
#include "train/step_monitor.h"

namespace megalith {

/// Call start(), then step() until it returns nothing or for as long as needed, then finish().
class Run {
 public:
  /// `save_folder` is set if the folder already exists. Otherwise it is created only after the data
  /// and model are validated, so that a refused job leaves nothing behind.
  Run(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder);

  void start();

  /// Runs one iteration and any evaluation or save that is due. Returns nothing once training is
  /// over or must pause.
  std::optional<IterationRecord> step();

  /// Saves, makes the last evaluations if training is over, and ends the logs.
  RunStatus finish();

  /// Replaces finish() after an exception. Commits the save in progress if all ranks failed
  /// together, and closes the logs. A rank that failed alone calls it alone.
  void report_failure(const std::exception& error);

  /// Saves the current iteration, even if it already has a checkpoint.
  void save_again();

  /// See Evaluator::first_batches. It reports nothing.
  std::optional<EvaluationRecord> evaluate(Split split);

  const Job& job() const { return job_; }
  const Progress& progress() const { return progress_; }

 private:
  std::string pause_reason() const;
  bool end_training();
  void open_training_data();
  StepSync::Work fetch_batch(StepSync::Work work = {});
  IterationRecord iterate();
  IterationRecord train_on(const GlobalBatch& batch);
  void validate_if_pending();
  void roll_back(const Spike& spike);
  void complete_progress();
  void save();
  void begin_save();
  void sync_after_save();
  void audit();
  void report_unused();

  World& world_;
  Job job_;
  StopRules stop_rules_;
  StepSync step_sync_;
  std::unique_ptr<TrafficLog> traffic_;
  Mesh mesh_;
  Progress progress_;
  Dataset dataset_;
  Trainer trainer_;
  StepMonitor step_monitor_{mesh_, job_, trainer_};
  GemmTuning tuning_;
  Evaluator evaluator_;
  std::unique_ptr<BatchLoader> batches_;
  const GlobalBatch* batch_ = nullptr;  // The next one, unless reading it has failed.
  Failure batch_failure_;
  bool is_training_ = false;  // Not with --skip-train, nor if a stop came before the start.
  int64_t updates_ = 0;       // The steps that this job has attempted.
  // These write files, so they are created only once the job is validated. The reporter is
  // destroyed first, as it may write to the folder that the saver holds.
  std::optional<LrFinder> lr_finder_;
  std::optional<Saver> saver_;
  std::optional<Reporter> reporter_;
};

/// Runs a whole job. SIGTERM, SIGUSR1 and SIGINT then make it save and stop.
void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder);

}  // namespace megalith

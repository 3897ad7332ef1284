// The training loop: after each update it logs, evaluates, saves and pauses, in that order. All
// ranks call it together.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "train/evaluator.h"
#include "train/job.h"
#include "train/saver.h"

namespace megalith {

/// Call start(), then step() until it gives nothing or for as long as wanted, then finish().
class Run {
 public:
  /// `save_folder` is the job's if that exists already. A new one is created only once the data and
  /// the model have been accepted, so that a refused job leaves nothing behind.
  Run(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder);

  void start();

  /// One iteration, and what is due after it. Nothing once training is over or must pause.
  std::optional<IterationRecord> step();

  /// Saves, makes the last evaluations if training is over, and ends the logs.
  RunStatus finish();

  /// Instead, after a call has thrown: commits the save under way if all ranks have failed
  /// together, and ends the logs. A rank that has failed alone calls it alone.
  void report_failure(const std::exception& error);

  /// Writes this iteration to the job's folder, even if the run has resumed from it or saved it.
  void save_again();

  /// See Evaluator::first_batches. It reports nothing.
  std::optional<EvaluationRecord> evaluate(Split split);

  const Job& job() const { return job_; }
  const Progress& progress() const { return progress_; }

 private:
  std::string pause_reason() const;
  bool end_training();
  void open_training_data();
  StepSync::Work fetch_batch(const ForwardFlops& flops = {});
  IterationRecord iterate();
  IterationRecord learn_from(const GlobalBatch& batch);
  void validate_if_owed();
  void roll_back(const Leap& leap);
  void save();
  void begin_save();
  void call_roll_after_save();
  void audit();
  void report_unused();

  World& world_;
  Job job_;
  StopRules stop_rules_;
  StepSync roll_call_;
  std::unique_ptr<TrafficLog> traffic_;
  Mesh mesh_;
  Progress progress_;
  Dataset dataset_;
  Trainer trainer_;
  GemmTuning tuning_;
  Evaluator evaluator_;
  std::unique_ptr<BatchLoader> batches_;
  const GlobalBatch* batch_ = nullptr;  // The next one, unless reading it has failed.
  Failure batch_failure_;
  bool is_training_ = false;  // Not with --skip-train, nor if a stop came before the start.
  int64_t updates_ = 0;       // That this job has tried.
  // These two write, so they come only once the job has been accepted. The reporter ends first, as
  // it may write to the folder that the saver holds.
  std::optional<Saver> saver_;
  std::optional<Reporter> reporter_;
};

/// A whole run. From its start on, the process takes the signals of stop_signals.h as a request to
/// pause.
void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder);

}  // namespace megalith

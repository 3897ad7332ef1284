// Runs a job's steps, measures the layers at an interval, and diagnoses the steps that go wrong.
//
// An ordinary step records nothing for a diagnosis. Instead the device withholds the update of a
// spike, as it does that of an overflow, and the step runs again with every layer and sample
// measured. Both runs have the same bits, so training is as it would have been. All decisions
// follow from numbers that all ranks share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/job.h"
#include "train/reporter.h"

namespace megalith {

class StepMonitor {
 public:
  /// Keeps references to all arguments.
  StepMonitor(Mesh& mesh, const Job& job, Trainer& trainer)
      : mesh_(mesh), job_(job), trainer_(trainer) {}

  /// Trainer::step(), for the iteration that follows `progress`.
  StepResult step(const GlobalBatch& batch, const Update& update, const Progress& progress);

  /// Passes on what the last step has found, once.
  void report(Reporter& reporter);

 private:
  /// The latest values of the loss or the gradient norm.
  class RecentValues {
   public:
    explicit RecentValues(double factor) : factor_(factor) {}

    void add(double value);
    double usual() const;

    /// A value above it is a spike. It is infinite while too few values are known.
    double limit() const;

   private:
    double factor_;
    std::vector<double> values_;
  };

  SpikeLimits limits_for(const Progress& progress) const;
  bool is_fault(const StepResult& result, const Progress& progress) const;
  void remember(const StepResult& result, const Progress& progress);
  std::string describe_problem(const StepResult& first, const StepResult& result,
                               bool is_loss_spike, const Progress& progress) const;
  void diagnose(const GlobalBatch& batch, const LayerNormsRecord& norms, const StepResult& first,
                const StepResult& result, const SpikeLimits& limits, const Progress& progress);

  /// Each diagnosis costs a step, so they are rate-limited: each takes 1 from a budget that slowly
  /// refills.
  static constexpr double kMaxBudget = 5;
  static constexpr double kStepsPerDiagnosis = 100;

  Mesh& mesh_;
  const Job& job_;
  Trainer& trainer_;
  RecentValues losses_{1.25};
  RecentValues norms_{4};
  double budget_ = kMaxBudget;
  bool follows_spike_ = false;
  bool follows_fault_ = false;
  int64_t steps_ = 0;
  int64_t next_reference_ = 1;       // The step at which the probe is to keep the usual norms.
  int64_t reference_iteration_ = 0;  // 0 if it has kept none.
  std::optional<LayerNormsRecord> layer_norms_;
  std::optional<DiagnosisRecord> diagnosis_;
};

}  // namespace megalith

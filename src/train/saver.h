// A run's state, into its checkpoints and out of them. All ranks call these together.
#pragma once

#include <optional>

#include "train/job.h"
#include "train/reporter.h"

namespace megalith {

/// Gives the trainer the weights and the optimizer's state of `start`, or random weights.
void load_start(World& world, const Start& start, uint64_t seed, Trainer& trainer);

class Saver {
 public:
  /// It refers to the job. `folder` is the job's if that exists already; otherwise it is created.
  Saver(World& world, const Job& job, std::optional<SaveFolder> folder);

  /// Does nothing without a folder, or if this job saved that iteration or resumed from it.
  void save(Trainer& trainer, const Progress& progress, Reporter& reporter);

 private:
  const Job& job_;
  std::optional<SaveFolder> folder_;
  std::optional<int64_t> saved_iteration_;
};

}  // namespace megalith

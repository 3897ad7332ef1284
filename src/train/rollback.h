// Chooses the checkpoint to roll back to after a loss spike, and the batches to skip. The result
// equals that of --train-range-to-skip whichever checkpoints exist, so pauses and kills do not
// change it. To ensure this, the run always keeps a checkpoint from before any iteration that its
// next spike could skip.
#pragma once

#include <string>
#include <vector>

#include "monitor/records.h"
#include "train/job.h"

namespace megalith {

/// A shell command that prints `count` of the job's training samples from each start.
std::string samples_command(const Job& job, const std::vector<int64_t>& starts, int64_t count);

/// Call at the start of a job. Clears the detector if spike detection is off, and the rollback
/// checkpoints then too, or if they are not in this job's --save folder.
void start_spike_detection(const Job& job, Progress& progress);

/// Checks the iteration that `progress` has just completed.
std::optional<Spike> detect_spike(const Job& job, const IterationRecord& record,
                                  Progress& progress);

/// Whether spike detection is on and has no checkpoint to roll back to yet.
bool needs_rollback_checkpoint(const Progress& progress);

/// Call before each save. Lists the new checkpoint, and drops those that no rollback can need.
void add_rollback_checkpoint(const Job& job, Progress& progress);

struct Rollback {
  Start start;  ///< Its progress includes the newly skipped batches.
  SpikeRecord record;
  std::vector<int64_t> abandoned;  ///< Later checkpoints, which include the skipped steps.
};

/// All ranks must call it, with no save in progress. Fails if the run has used all its rollbacks or
/// has no intact checkpoint.
Rollback plan_rollback(World& world, const Job& job, const Progress& progress, const Spike& spike);

}  // namespace megalith

// Where a run goes back to after a spike, and what it then passes over. The outcome is that of
// --train-range-to-skip, whichever checkpoints there are, so pauses and kills do not change it. For
// that the run always keeps a checkpoint from before all that its next spike could make it skip.
#pragma once

#include <vector>

#include "monitor/records.h"
#include "train/job.h"

namespace megalith {

/// Drops from a job's first progress what does not hold for it: the whole lookout if it has no
/// guard, and the checkpoints if they lie in another folder than its own.
void start_lookout(const Job& job, Progress& progress);

/// Judges the iteration that `progress` has just passed.
std::optional<Leap> look_for_spike(const Job& job, const IterationRecord& record,
                                   Progress& progress);

/// Whether the guard needs a checkpoint now, as it has none.
bool lacks_refuge(const Progress& progress);

/// Before each save: lists that checkpoint, and drops those that no roll-back can want any more.
void add_refuge(const Job& job, Progress& progress);

struct RollBack {
  Start start;  ///< Its progress holds the new spike.
  SpikeRecord record;
  std::vector<int64_t> abandoned;  ///< The checkpoints after it, which have the skipped updates.
};

/// All ranks call it together, with no save under way. Fails if the run has had all its roll-backs,
/// or has no whole checkpoint.
RollBack plan_roll_back(World& world, const Job& job, const Progress& progress, const Leap& leap);

}  // namespace megalith

// Simulates the schedules of all stages together. A forward pass of a chunk takes one tick,
// and so does each half of its backward pass.
#pragma once

#include <functional>

#include "pipeline/schedule.h"

namespace megalith {

struct TimedTask {
  Task task;
  double start = 0;
  double end = 0;
};

/// A stage's times, in any unit.
struct StageTimes {
  double tick = 1;
  double message = 0;  ///< For each that it sends. A stage receives one message at a time.
};

using ScheduleOfStage = std::function<std::vector<Task>(int64_t stage)>;

/// Returns each stage's tasks, every one as early as its input allows. If a schedule has tasks that
/// post receives, a message starts only after its receive. `times` has an entry for each stage.
std::vector<std::vector<TimedTask>> simulate_pipeline(const PipelineShape& shape,
                                                      int64_t micro_batches,
                                                      const ScheduleOfStage& schedule,
                                                      const std::vector<StageTimes>& times);

/// Adds tasks that post each receive ahead, so that its transfer overlaps with a pass.
///
/// A GPU may wait for all its streams at any launch, as when it loads a kernel, and so for the
/// other side of every send and receive that it has posted. To rule out a deadlock, all stages'
/// tasks are put in the order in which they end, if messages take the schedule's slack. A receive
/// is posted at its sender's place in that order, so that no task can wait for a later one.
ScheduleOfStage with_receives(const PipelineShape& shape, int64_t micro_batches,
                              const ScheduleOfStage& schedule);

}  // namespace megalith

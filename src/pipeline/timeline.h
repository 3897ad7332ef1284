// The schedules of all stages, played against each other in ticks. A forward pass of a chunk takes
// one tick, and so does each half of its backward pass. Messages take no time.
#pragma once

#include <functional>

#include "pipeline/schedule.h"

namespace megalith {

struct TimedTask {
  Task task;
  int64_t start = 0;
  int64_t end = 0;
};

using ScheduleOfStage = std::function<std::vector<Task>(int64_t stage)>;

/// Each stage's tasks, every one as early as its input allows.
std::vector<std::vector<TimedTask>> play(const PipelineShape& shape, int64_t micro_batches,
                                         const ScheduleOfStage& schedule);

/// A stage's tasks, with those that post its receives ahead if the pipeline is interleaved.
///
/// A GPU may wait for all its streams at any launch, as when it loads a kernel, and so for its
/// sends. 1F1B survives that. An interleaved stage could then wait for a neighbour that asks for
/// the message only after it has heard from that stage again. So each receive is posted by the tick
/// of its send, and no task can wait for one that starts later.
std::vector<Task> with_receives(const PipelineShape& shape, int64_t stage, int64_t micro_batches,
                                const ScheduleOfStage& schedule);

}  // namespace megalith

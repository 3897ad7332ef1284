#include "pipeline/timeline.h"

#include <algorithm>
#include <utility>

namespace megalith {
namespace {

using enum Task::Kind;

/// A micro-batch goes forward through every chunk of the model, and then back.
struct MicroBatchProgress {
  int64_t passes = 0;
  int64_t tick = 0;
};

/// The receives of a stage, each with the tick of its send.
std::vector<TimedTask> receives_of(const PipelineShape& shape, int64_t stage,
                                   const std::vector<std::vector<TimedTask>>& timeline) {
  std::vector<TimedTask> receives;
  for (const auto& [kind, step] : {std::pair{kForward, 1}, {kBackward, -1}}) {
    const int64_t sender = (stage - step + shape.stages) % shape.stages;
    for (const auto& [task, start, end] : timeline[sender]) {
      const int64_t next = task.chunk * shape.stages + sender + step;
      if (task.kind != kind || next < 0 || next == shape.stages * shape.chunks) continue;
      receives.push_back({{kind == kForward ? kReceiveActivations : kReceiveGradients,
                           task.micro_batch, next / shape.stages},
                          end,
                          end});
    }
  }
  // A stage ends one task at a time, so only receives of different kinds can tie.
  std::ranges::sort(receives, {},
                    [](const TimedTask& one) { return std::pair{one.start, one.task.kind}; });
  return receives;
}

}  // namespace

std::vector<std::vector<TimedTask>> play(const PipelineShape& shape, int64_t micro_batches,
                                         const ScheduleOfStage& schedule) {
  std::vector<std::vector<Task>> tasks(shape.stages);
  for (int64_t stage = 0; stage < shape.stages; ++stage) tasks[stage] = schedule(stage);
  std::vector<std::vector<TimedTask>> timeline(shape.stages);
  std::vector<MicroBatchProgress> progress(micro_batches);
  const auto run_next_task = [&](int64_t stage) {
    std::vector<TimedTask>& done = timeline[stage];
    if (done.size() == tasks[stage].size()) return false;
    const Task& task = tasks[stage][done.size()];
    int64_t start = done.empty() ? 0 : done.back().end;
    const int64_t ticks = task.kind == kBackward && !shape.defers_weights(stage) ? 2 : 1;
    if (task.kind != kWeightGradients) {
      auto& [passes, tick] = progress[task.micro_batch];
      const int64_t chunk = task.chunk * shape.stages + stage;
      if (passes != (task.kind == kForward ? chunk : 2 * shape.stages * shape.chunks - 1 - chunk))
        return false;
      start = std::max(start, tick);
      ++passes;
      tick = start + ticks;
    }
    done.push_back({task, start, start + ticks});
    return true;
  };
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      while (run_next_task(stage)) has_moved = true;
    }
  }
  return timeline;
}

std::vector<Task> with_receives(const PipelineShape& shape, int64_t stage, int64_t micro_batches,
                                const ScheduleOfStage& schedule) {
  if (shape.chunks == 1 || shape.stages == 1) return schedule(stage);
  const auto timeline = play(shape, micro_batches, schedule);
  std::vector<TimedTask> merged;
  // Of a receive and a task with the same tick, the receive comes first.
  std::ranges::merge(receives_of(shape, stage, timeline), timeline[stage],
                     std::back_inserter(merged), {}, &TimedTask::start, &TimedTask::start);
  std::vector<Task> tasks(merged.size());
  std::ranges::transform(merged, tasks.begin(), &TimedTask::task);
  return tasks;
}

}  // namespace megalith

#include "pipeline/timeline.h"

#include <algorithm>
#include <utility>

#include "comm/wire.h"

namespace megalith {
namespace {

using enum Task::Kind;

class PipelineSimulator {
 public:
  PipelineSimulator(const PipelineShape& shape, int64_t micro_batches,
                    const std::vector<StageTimes>& times)
      : timeline(shape.stages),
        shape_(shape),
        times_(times),
        progress_(micro_batches),
        posted_(2 * micro_batches * shape.stages * shape.chunks),
        wires_(shape.stages) {}

  /// False if the task's input has not been sent yet.
  bool add(int64_t stage, const Task& task) {
    double start = timeline[stage].empty() ? 0 : timeline[stage].back().end;
    double length = times_[stage].tick;
    if (task.kind == kReceiveActivations || task.kind == kReceiveGradients) {
      posted(stage, task) = start;
      length = 0;
    } else if (task.kind != kWeightGradients) {
      Progress& last = progress_[task.micro_batch];
      if (last.passes != pass_of(stage, task)) return false;
      if (last.passes > 0 && last.stage != stage) {
        const double ready = std::max(last.end, posted(stage, task));
        start = std::max(start, wires_[stage].carry(ready, times_[last.stage].message));
      }
      if (task.kind == kBackward && !shape_.defers_weights(stage)) length *= 2;
      last = {last.passes + 1, stage, start + length};
    }
    timeline[stage].push_back({task, start, start + length});
    return true;
  }

  std::vector<std::vector<TimedTask>> timeline;

 private:
  /// A micro-batch goes forward through every chunk of the model, and then back.
  struct Progress {
    int64_t passes = 0;
    int64_t stage = 0;  ///< These two are of its latest pass.
    double end = 0;
  };

  int64_t passes() const { return 2 * shape_.stages * shape_.chunks; }

  int64_t pass_of(int64_t stage, const Task& task) const {
    const int64_t chunk = task.chunk * shape_.stages + stage;
    return task.kind == kForward || task.kind == kReceiveActivations ? chunk : passes() - 1 - chunk;
  }

  double& posted(int64_t stage, const Task& task) {
    return posted_[task.micro_batch * passes() + pass_of(stage, task)];
  }

  PipelineShape shape_;
  const std::vector<StageTimes>& times_;
  std::vector<Progress> progress_;
  std::vector<double> posted_;
  std::vector<Wire> wires_;
};

/// A stage's tasks in the order of their ends. A receive goes at the end of the task that sends.
std::vector<Task> in_order_of_ends(const PipelineShape& shape, int64_t stage,
                                   const std::vector<std::vector<TimedTask>>& timeline) {
  using Placed = std::pair<std::pair<double, int64_t>, Task>;
  std::vector<Placed> placed;
  for (const TimedTask& own : timeline[stage]) placed.push_back({{own.end, stage}, own.task});
  for (const auto& [kind, step] : {std::pair{kForward, 1}, {kBackward, -1}}) {
    const int64_t sender = (stage - step + shape.stages) % shape.stages;
    const Task::Kind receive = kind == kForward ? kReceiveActivations : kReceiveGradients;
    for (const auto& [task, start, end] : timeline[sender]) {
      const int64_t next = task.chunk * shape.stages + sender + step;
      if (task.kind != kind || next < 0 || next == shape.stages * shape.chunks) continue;
      placed.push_back({{end, sender}, {receive, task.micro_batch, next / shape.stages}});
    }
  }
  std::ranges::sort(placed, {}, &Placed::first);
  std::vector<Task> tasks(placed.size());
  std::ranges::transform(placed, tasks.begin(), &Placed::second);
  return tasks;
}

}  // namespace

std::vector<std::vector<TimedTask>> simulate_pipeline(const PipelineShape& shape,
                                                      int64_t micro_batches,
                                                      const ScheduleOfStage& schedule,
                                                      const std::vector<StageTimes>& times) {
  std::vector<std::vector<Task>> tasks(shape.stages);
  for (int64_t stage = 0; stage < shape.stages; ++stage) tasks[stage] = schedule(stage);
  PipelineSimulator simulator(shape, micro_batches, times);
  const auto run_next_task = [&](int64_t stage) {
    const size_t next = simulator.timeline[stage].size();
    return next < tasks[stage].size() && simulator.add(stage, tasks[stage][next]);
  };
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      while (run_next_task(stage)) has_moved = true;
    }
  }
  return std::move(simulator.timeline);
}

ScheduleOfStage with_receives(const PipelineShape& shape, int64_t micro_batches,
                              const ScheduleOfStage& schedule) {
  if (shape.stages == 1) return schedule;
  const std::vector<StageTimes> times(shape.stages, {.message = shape.slack()});
  return [shape, timeline = simulate_pipeline(shape, micro_batches, schedule, times)](
             int64_t stage) { return in_order_of_ends(shape, stage, timeline); };
}

}  // namespace megalith

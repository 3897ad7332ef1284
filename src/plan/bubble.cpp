#include "plan/bubble.h"

#include <algorithm>

#include "pipeline/schedule.h"

namespace megalith {
namespace {

using enum Task::Kind;

constexpr int64_t kTicksPerChunk = 3;

class Timeline {
 public:
  Timeline(const PipelineShape& shape, int64_t micro_batches)
      : shape_(shape), pieces_(shape.stages * shape.chunks), journeys_(micro_batches) {
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      stages_.push_back({training_schedule(shape, stage, micro_batches)});
    }
  }

  /// The tick at which the last task ends.
  int64_t play() {
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (int64_t stage = 0; stage < shape_.stages; ++stage) {
        while (run_next_task(stage)) has_moved = true;
      }
    }
    return std::ranges::max_element(stages_, {}, &Stage::clock)->clock;
  }

 private:
  struct Stage {
    std::vector<Task> tasks;
    size_t done = 0;
    int64_t clock = 0;
  };

  /// A micro-batch goes forward through every piece of the model, and then back.
  struct Journey {
    int64_t legs = 0;
    int64_t clock = 0;
  };

  bool run_next_task(int64_t index) {
    Stage& stage = stages_[index];
    if (stage.done == stage.tasks.size()) return false;
    const auto [kind, micro_batch, chunk] = stage.tasks[stage.done];
    if (kind == kWeightGradients) {
      ++stage.clock;
    } else {
      Journey& journey = journeys_[micro_batch];
      const int64_t piece = chunk * shape_.stages + index;
      if (journey.legs != (kind == kForward ? piece : 2 * pieces_ - 1 - piece)) return false;
      const int64_t ticks = kind == kForward || shape_.defers_weights(index) ? 1 : 2;
      stage.clock = std::max(stage.clock, journey.clock) + ticks;
      journey = {journey.legs + 1, stage.clock};
    }
    ++stage.done;
    return true;
  }

  PipelineShape shape_;
  int64_t pieces_;
  std::vector<Stage> stages_;
  std::vector<Journey> journeys_;
};

}  // namespace

double idle_micro_batches(const Layout& layout, int64_t micro_batches) {
  const int64_t stages = layout.mesh.pipeline;
  // Further whole rounds of the stages add no waiting.
  const int64_t played = std::min(micro_batches, 3 * stages + micro_batches % stages);
  const int64_t ticks_each = kTicksPerChunk * layout.chunks;
  const int64_t end = Timeline({stages, layout.chunks, layout.zero_bubble}, played).play();
  return static_cast<double>(end - played * ticks_each) / static_cast<double>(ticks_each);
}

}  // namespace megalith

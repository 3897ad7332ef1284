#include "pipeline/schedule.h"

#include "base/integers.h"

namespace megalith {
namespace {

using enum Task::Kind;

/// Micro-batches go round the chunks in groups of one for each stage. A last group that is not full
/// is scheduled as if it were, and its missing tasks are left out.
class TaskList {
 public:
  TaskList(const PipelineShape& shape, int64_t micro_batches)
      : shape_(shape), micro_batches_(micro_batches) {}

  int64_t passes() const { return round_up(micro_batches_, shape_.stages) * shape_.chunks; }

  /// Adds the `pass`-th task of a kind, if there is one.
  void add(Task::Kind kind, int64_t pass) {
    const int64_t stages = shape_.stages;
    const int64_t chunks = shape_.chunks;
    const int64_t micro_batch = pass / (stages * chunks) * stages + pass % stages;
    if (pass < 0 || micro_batch >= micro_batches_) return;
    const int64_t chunk = pass / stages % chunks;
    tasks.push_back({kind, micro_batch, kind == kForward ? chunk : chunks - 1 - chunk});
  }

  std::vector<Task> tasks;

 private:
  PipelineShape shape_;
  int64_t micro_batches_;
};

}  // namespace

std::vector<Task> training_schedule(const PipelineShape& shape, int64_t stage,
                                    int64_t micro_batches) {
  const int64_t later_stages = shape.stages - 1 - stage;
  const int64_t warm_up =
      (shape.slack() > 0 ? 2 : 1) * later_stages + (shape.chunks - 1) * shape.stages;
  TaskList list(shape, micro_batches);
  for (int64_t pass = 0; pass < list.passes() + warm_up + stage; ++pass) {
    list.add(kForward, pass);
    list.add(kBackward, pass - warm_up);
    if (shape.defers_weights(stage)) list.add(kWeightGradients, pass - warm_up - stage);
  }
  return list.tasks;
}

std::vector<Task> inference_schedule(const PipelineShape& shape, int64_t micro_batches) {
  TaskList list(shape, micro_batches);
  for (int64_t pass = 0; pass < list.passes(); ++pass) list.add(kForward, pass);
  return list.tasks;
}

}  // namespace megalith

// The frozen teacher of knowledge distillation. It is split over the ranks as its student is, and
// each of the student's forward tasks first runs the same chunk of the teacher. Its activations
// travel down the pipeline with the student's, so no memory grows with the micro-batches.
#pragma once

#include "engine/engine.h"

namespace megalith {

class Teacher {
 public:
  /// The weights are zero until they are loaded.
  Teacher(Device& device, Mesh& mesh, const EngineSettings& student);

  Engine& engine() { return engine_; }

  /// Call it before each of the student's schedules. The teacher takes part only if the `settings`
  /// ask for its loss.
  void begin(std::span<const Task> tasks, const PassSettings& settings);
  bool takes_part() const { return static_cast<bool>(term_); }

  /// What one of this stage's chunks receives from the chunk before it.
  std::span<const LayerInput> inputs(int64_t chunk) const;

  /// Returns what the next chunk takes. The last chunk of the model sets `head` instead.
  Values forward(int64_t chunk, const ChunkedBatch& batch, Values inputs, TeacherHead& head);

 private:
  Distillation distillation_;
  Engine engine_;
  Losses no_losses_;
  PassSettings settings_;
  LossTerm term_;
};

}  // namespace megalith

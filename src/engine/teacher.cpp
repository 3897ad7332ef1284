#include "engine/teacher.h"

#include <algorithm>
#include <iterator>

namespace megalith {
namespace {

EngineSettings teacher_settings(const EngineSettings& student) {
  EngineSettings settings{.model = student.distillation.teacher,
                          .precision = student.precision,
                          .seq_length = student.seq_length,
                          .seed = student.seed,
                          .layout = student.layout};
  Layout& layout = settings.layout;
  layout.recomputation.granularity = Recomputation::Granularity::kNone;
  // A teacher's weights are their own master weights, and those are loaded through the tier of the
  // optimizer.
  layout.offload.optimizer = layout.offload.parameters;
  return settings;
}

}  // namespace

Teacher::Teacher(Device& device, Mesh& mesh, const EngineSettings& student)
    : distillation_(student.distillation),
      engine_(device, mesh, teacher_settings(student), Purpose::kInference) {
  if (OffloadStore* offload = engine_.offload()) mesh.world.together([&] { offload->open(); });
}

void Teacher::begin(std::span<const Task> tasks, const PassSettings& settings) {
  const std::string& name = distillation_.loss_name;
  const bool is_wanted = settings.losses != nullptr && settings.losses->terms.contains(name);
  term_ = is_wanted ? settings.losses->terms.at(name) : LossTerm();
  settings_ = {.sequence_parallel = settings.sequence_parallel,
               .losses = &no_losses_,
               .overlap_chunks = settings.overlap_chunks};
  std::vector<Task> forward_tasks;
  std::ranges::copy_if(tasks, std::back_inserter(forward_tasks),
                       [](const Task& task) { return task.kind == Task::Kind::kForward; });
  engine_.prefetcher_.emplace(engine_.weights_, engine_.part_, forward_tasks);
}

std::span<const LayerInput> Teacher::inputs(int64_t chunk) const {
  return engine_.part_.chunks[chunk].inputs;
}

Values Teacher::forward(int64_t chunk, const ChunkedBatch& batch, Values inputs,
                        TeacherHead& head) {
  head = {.term = term_,
          .classes = distillation_.vocabulary,
          .temperature = static_cast<float>(distillation_.temperature),
          .label_weight = static_cast<float>(distillation_.label_weight)};
  PassSettings settings = settings_;
  settings.as_teacher = &head;
  Engine::Pass pass{batch};
  return engine_.run_groups(engine_.part_.chunks[chunk], pass, settings, std::move(inputs));
}

}  // namespace megalith

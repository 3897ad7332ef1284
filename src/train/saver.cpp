#include "train/saver.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace megalith {

void load_start(World& world, const Start& start, uint64_t seed, Trainer& trainer) {
  Weights& weights = trainer.weights();
  if (!start.weights) return weights.initialise(seed);
  Device& device = weights.holder();
  world.together([&] { load_tensors(device, *start.weights, weights.list(Holding::kHeld)); });
  weights.round();
  if (!start.optimizer_state && start.progress.iteration == 0)
    return fmt::print("  loaded weights from {}\n", start.folder.string());
  if (start.optimizer_state) {
    world.together([&] {
      load_tensors(device, *start.optimizer_state, trainer.optimizer().list_state(Holding::kHeld));
    });
  }
  fmt::print("  successfully loaded checkpoint from {} at iteration {}\n", start.folder.string(),
             start.progress.iteration);
}

Saver::Saver(World& world, const Job& job, std::optional<SaveFolder> folder)
    : job_(job), folder_(std::move(folder)) {
  if (!folder_ && !job.save_folder.empty()) folder_.emplace(world, job.save_folder);
  if (job.start.optimizer_state) saved_iteration_ = job.start.progress.iteration;
}

void Saver::save(Trainer& trainer, const Progress& progress, Reporter& reporter) {
  const int64_t iteration = progress.iteration;
  if (!folder_ || saved_iteration_ == iteration) return;
  const std::string where =
      fmt::format("at iteration {:7} to {}", iteration, folder_->path().string());
  reporter.print("saving checkpoint " + where);
  const Json training{{"arguments", job_.arguments},
                      {"settings", settings_to_json(job_.settings)},
                      {"seq_length", job_.data.seq_length},
                      {"recipe", to_json(job_.recipe)},
                      {"progress", to_json(progress)}};
  std::vector<PlacedTensor> optimizer_state;
  if (job_.saves_optimizer) optimizer_state = trainer.optimizer().list_state(Holding::kOwned);
  folder_->save(trainer.weights().holder(),
                {.iteration = iteration,
                 .model = job_.trainer.model,
                 .training = training,
                 .tokenizer = job_.tokenizer ? &job_.tokenizer->files() : nullptr,
                 .weights = trainer.weights().list(Holding::kOwned),
                 .optimizer_state = optimizer_state});
  saved_iteration_ = iteration;
  reporter.print("  successfully saved checkpoint " + where);
  folder_->prune(job_.retention);
}

}  // namespace megalith

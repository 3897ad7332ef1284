#include "train/trainer.h"

#include <cmath>

namespace megalith {

Trainer::Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
                 const OptimizerSettings& optimizer)
    : engine_(device, mesh, settings, Purpose::kTraining, std::ssize(state_names(optimizer.kind))),
      optimizer_(device, mesh, engine_.weights().shards(), optimizer, engine_.depot(),
                 settings.seed),
      tally_(device, mesh, settings.model),
      profiler_(device) {
  if (OffloadStore* depot = engine_.depot()) mesh.world.together([&] { depot->open(); });
}

void Trainer::run_passes(const GlobalBatch& batch, double loss_scale) {
  const Losses losses = tally_.start(batch, loss_scale);
  const auto lap = timers().time(Phase::kPasses);
  engine_.train(batch.micro_batches, losses);
}

void Trainer::update_weights(const Update& update) {
  const auto lap = timers().time(Phase::kOptimizer);
  optimizer_.add_squared_norm(tally_.squared_norm());
  tally_.sum_over_ranks();
  optimizer_.step(update, tally_.squared_norm());
  engine_.weights().invalidate();
}

StepResult Trainer::step(const GlobalBatch& batch, const Update& update) {
  StepResult result;
  profiler_.run([&] {
    run_passes(batch, update.loss_scale);
    update_weights(update);
    const auto [losses, squared_norm] = tally_.read();
    result = {.losses = losses.means(),
              .gradient_norm = std::sqrt(squared_norm) / update.loss_scale,
              .skipped = !std::isfinite(squared_norm)};
  });
  return result;
}

LossSums Trainer::evaluate(const GlobalBatch& batch) {
  engine_.evaluate(batch.micro_batches, tally_.start(batch));
  tally_.sum_over_ranks();
  timers().take();  // They count training alone.
  return tally_.read().losses;
}

}  // namespace megalith

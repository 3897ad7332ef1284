#include "train/trainer.h"

#include <cmath>

namespace megalith {

Trainer::Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
                 const OptimizerSettings& optimizer)
    : engine_(device, mesh, settings, Purpose::kTraining, std::ssize(state_names(optimizer.kind))),
      optimizer_(device, mesh, engine_.weights().trained_shards(), optimizer, engine_.offload(),
                 settings.seed),
      totals_(device, mesh, engine_.model()),
      profiler_(device) {
  if (OffloadStore* offload = engine_.offload()) mesh.world.together([&] { offload->open(); });
}

void Trainer::run_passes(const GlobalBatch& batch, double loss_scale) {
  const Losses losses = totals_.start(batch, loss_scale);
  const auto lap = timers().time(Phase::kPasses);
  engine_.train(batch.micro_batches, losses);
}

void Trainer::update_weights(const Update& update) {
  const auto lap = timers().time(Phase::kOptimizer);
  optimizer_.add_squared_norm(totals_.squared_norm());
  totals_.sum_over_ranks();
  optimizer_.step(update, totals_.squared_norm());
  engine_.weights().invalidate();
}

StepResult Trainer::step(const GlobalBatch& batch, const Update& update) {
  StepResult result;
  profiler_.run([&] {
    run_passes(batch, update.loss_scale);
    update_weights(update);
    const auto [losses, squared_norm] = totals_.read();
    result = {.losses = losses.means(model()),
              .gradient_norm = std::sqrt(squared_norm) / update.loss_scale,
              .skipped = !std::isfinite(squared_norm)};
  });
  return result;
}

LossSums Trainer::evaluate(const GlobalBatch& batch) {
  engine_.evaluate(batch.micro_batches, totals_.start(batch));
  totals_.sum_over_ranks();
  timers().take();  // They count training alone.
  return totals_.read().losses;
}

}  // namespace megalith

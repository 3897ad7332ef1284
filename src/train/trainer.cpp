#include "train/trainer.h"

#include <algorithm>
#include <cmath>

namespace megalith {

Trainer::Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
                 const OptimizerSettings& optimizer)
    : device_(device),
      mesh_(mesh),
      engine_(device, mesh, settings, Purpose::kTraining, std::ssize(state_names(optimizer.kind))),
      optimizer_(device, engine_.weights().shards(), optimizer),
      totals_(device.empty(DType::kF64, {1, 2})),
      loss_weight_(device.empty(DType::kF32, {1, 1})) {}

StepResult Trainer::step(const GlobalBatch& batch, const Update& update) {
  // Every target of the global batch weighs the same, however the batch is cut.
  const auto targets = static_cast<double>(std::max<int64_t>(start(batch), 1));
  const auto weight = static_cast<float>(update.loss_scale / targets);
  device_.upload(&weight, loss_weight_);
  engine_.train(batch.micro_batches, totals_.column_range(0, 1), loss_weight_);

  const Tensor squared_norm = totals_.column_range(1, 1);
  optimizer_.add_squared_norm(squared_norm);
  mesh_.all.all_reduce(totals_).wait();
  optimizer_.step(update, squared_norm);
  engine_.weights().invalidate();

  const Totals totals = read_totals();
  return {.loss = totals.loss / targets,
          .gradient_norm = std::sqrt(totals.squared_norm) / update.loss_scale,
          .skipped = !std::isfinite(totals.squared_norm)};
}

LossSum Trainer::evaluate(const GlobalBatch& batch) {
  const int64_t targets = start(batch);
  engine_.evaluate(batch.micro_batches, totals_.column_range(0, 1));
  mesh_.all.all_reduce(totals_).wait();
  return {read_totals().loss, targets};
}

int64_t Trainer::start(const GlobalBatch& batch) {
  const Totals zeros;
  device_.upload(&zeros, totals_);
  const int64_t readers_of_each_sample = mesh_.all.size() / mesh_.data_size();
  return mesh_.world.sum(batch.targets) / readers_of_each_sample;
}

Trainer::Totals Trainer::read_totals() {
  Totals totals;
  device_.download(totals_, &totals);
  return totals;
}

}  // namespace megalith

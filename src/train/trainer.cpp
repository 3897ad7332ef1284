#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

Model allocate_model(Device& device, const TrainerSettings& settings, OptimizerKind optimizer) {
  Model model = make_decoder(device, settings.model, settings.seq_length, settings.seed);
  const int64_t fp32_buffers =
      2 + std::ssize(state_names(optimizer));  // Weights and gradients too.
  const int64_t bytes_each = 4 * fp32_buffers + (settings.precision == DType::kF32 ? 0 : 2);
  const double needed =
      static_cast<double>(model.parameters.stored_size()) * static_cast<double>(bytes_each);
  if (const auto capacity = static_cast<double>(device.capacity_bytes()); needed > capacity) {
    refuse(
        "{} parameters need {:.1f} GiB for weights, gradients and optimizer state, but {} has "
        "{:.1f} GiB; lower --num-layers or --hidden-size",
        model.parameters.count(), needed / kGiB, device.description(), capacity / kGiB);
  }
  model.parameters.allocate(device, settings.precision, Purpose::kTraining);
  return model;
}

}  // namespace

Trainer::Trainer(Device& device, const TrainerSettings& settings,
                 const OptimizerSettings& optimizer)
    : device_(device),
      recomputation_(settings.recomputation),
      model_(allocate_model(device, settings, optimizer.kind)),
      optimizer_(device, model_.parameters, optimizer),
      totals_(device.empty(DType::kF64, {1, 2})),
      loss_weight_(device.empty(DType::kF32, {1, 1})) {}

StepResult Trainer::step(const GlobalBatch& batch, const Update& update) {
  // Every target of the global batch weighs the same, however the batch is cut.
  const auto targets = static_cast<double>(std::max<int64_t>(batch.targets, 1));
  const auto weight = static_cast<float>(update.loss_scale / targets);
  device_.upload(&weight, loss_weight_);

  Context context(device_, Purpose::kTraining);
  context.loss_weight = loss_weight_;
  run_passes(context, batch);
  optimizer_.step(update, totals_.column_range(1, 1));

  const Totals totals = read_totals();
  return {.loss = totals.loss / targets,
          .gradient_norm = std::sqrt(totals.squared_norm) / update.loss_scale,
          .skipped = !std::isfinite(totals.squared_norm)};
}

double Trainer::evaluate(const GlobalBatch& batch) {
  Context context(device_, Purpose::kInference);
  run_passes(context, batch);
  return read_totals().loss;
}

void Trainer::run_passes(Context& context, const GlobalBatch& batch) {
  const Totals zeros;
  device_.upload(&zeros, totals_);
  context.loss_sum = totals_.column_range(0, 1);
  for (const HostBatch& host : batch.micro_batches) {
    const Batch micro_batch = upload(device_, host);
    model_.forward(context, micro_batch, recomputation_);
    context.tape.backward();
  }
}

Trainer::Totals Trainer::read_totals() {
  Totals totals;
  device_.download(totals_, &totals);
  return totals;
}

}  // namespace megalith

#include "train/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace megalith {

Trainer::Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
                 const OptimizerSettings& optimizer)
    : engine_(device, mesh, settings, Purpose::kTraining,
              std::ssize(state_names(optimizer.kind)) + (optimizer.ema_decay > 0 ? 1 : 0)),
      optimizer_(device, mesh, engine_.weights().trained_shards(), optimizer, engine_.offload(),
                 settings.seed, settings.sums == GradientSums::kReproducible),
      totals_(device, mesh, engine_.model(), settings.sums == GradientSums::kReproducible),
      profiler_(device),
      probe_(mesh, engine_, optimizer_) {
  if (optimizer.qk_clip.is_on) qk_clip_.emplace(device, mesh, engine_.model(), optimizer.qk_clip);
  if (OffloadStore* offload = engine_.offload()) mesh.world.together([&] { offload->open(); });
}

void Trainer::run_passes(const GlobalBatch& batch, double loss_scale, int range) {
  Losses losses = totals_.start(batch, loss_scale);
  losses.terms[kLmLoss].tokens = probe_.token_losses();
  if (qk_clip_) losses.largest_logits = qk_clip_->start();
  if (FixedPointGradients* gradients = engine_.reducer().fixed_point()) {
    gradients->begin({loss_scale, std::ssize(batch.micro_batches), range, totals_.overflow(),
                      totals_.non_finite(), probe_.term_observer()});
  }
  const auto lap = timers().time(Phase::kPasses);
  engine_.train(batch.micro_batches, losses);
}

void Trainer::update_weights(const Update& update, const SpikeLimits& limits) {
  const auto lap = timers().time(Phase::kOptimizer);
  optimizer_.add_squared_norm(totals_.squares());
  totals_.sum_over_ranks();
  totals_.mark_spike(limits, update.loss_scale);
  optimizer_.step(update, totals_.squared_norm());
  engine_.weights().invalidate();
}

/// A gradient that is too large for fixed point changes nothing, so the step can be repeated.
StepResult Trainer::run_and_update(const GlobalBatch& batch, const Update& update,
                                   const SpikeLimits& limits) {
  for (int range = 0;; ++range) {
    run_passes(batch, update.loss_scale, range);
    update_weights(update, limits);
    if (range + 1 == FixedPointGradients::kRanges || !totals_.needs_wider_range()) break;
  }
  const auto [losses, squared_norm] = totals_.read();
  return {.losses = losses.means(model()),
          .gradient_norm = std::sqrt(squared_norm) / update.loss_scale,
          .skipped = !std::isfinite(squared_norm),
          .is_withheld = squared_norm < 0};
}

void Trainer::update_expert_biases(const LossRecord& losses) {
  for (const auto& [state, router, rate] : model().expert_biases) {
    const std::vector<int64_t>& loads = losses.expert_loads[router];
    const int64_t total = std::reduce(loads.begin(), loads.end());
    std::vector<float> changes;
    changes.reserve(loads.size());
    for (const int64_t load : loads) {
      const int64_t excess = load * std::ssize(loads) - total;
      changes.push_back(excess == 0 ? 0 : static_cast<float>(excess > 0 ? -rate : rate));
    }
    weights().add_to_state(*state, changes);
  }
}

void Trainer::clip_attention(StepResult& result) {
  const std::vector<float> largest = qk_clip_->read();
  qk_clip_->clip(largest, engine_.weights());
  result.largest_logit = std::ranges::max(largest);
}

StepResult Trainer::step(const GlobalBatch& batch, const Update& update, const StepChecks& checks) {
  StepResult result;
  profiler_.run([&] {
    result = run_and_update(batch, update, checks.limits);
    if (result.skipped && checks.repeats && checks.repeats(result))
      result = run_and_update(batch, update, {});
    if (result.skipped) return;
    update_expert_biases(result.losses);
    if (qk_clip_) clip_attention(result);
    optimizer_.average().update();
  });
  return result;
}

LossSums Trainer::evaluate(const GlobalBatch& batch) {
  engine_.evaluate(batch.micro_batches, totals_.start(batch));
  totals_.sum_over_ranks();
  timers().take();  // The timers cover only training.
  return totals_.read().losses;
}

}  // namespace megalith

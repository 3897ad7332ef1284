// A rank's part of a model with its optimizer: one update, or one evaluation, at a time. All ranks
// call it together, and get the same results.
#pragma once

#include "data/batch.h"
#include "engine/engine.h"
#include "optim/optimizer.h"
#include "train/layer_probe.h"
#include "train/profiler.h"
#include "train/qk_clip.h"
#include "train/step_totals.h"

namespace megalith {

struct StepResult {
  LossRecord losses;
  double gradient_norm = 0;             ///< Before clipping.
  bool skipped = false;                 ///< The gradient was not finite, so nothing has changed.
  std::optional<double> largest_logit;  ///< Of attention, with QK-clip.
  bool is_withheld = false;  ///< It is skipped only because it exceeds StepChecks::limits.
};

struct StepChecks {
  SpikeLimits limits;
  /// Optional: whether a step that was skipped is to run once more, without the limits.
  std::function<bool(const StepResult&)> repeats;
};

class Trainer {
 public:
  /// The weights are zero until they are initialised or loaded.
  Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
          const OptimizerSettings& optimizer);

  /// Queues all the passes and the update, and waits once, at the end, for a few numbers.
  StepResult step(const GlobalBatch& batch, const Update& update, const StepChecks& checks = {});

  /// Over the global batch, without dropout.
  LossSums evaluate(const GlobalBatch& batch);

  const Model& model() const { return engine_.model(); }
  Engine& engine() { return engine_; }
  Timers& timers() { return engine_.timers(); }
  Profiler& profiler() { return profiler_; }
  LayerProbe& probe() { return probe_; }
  HostLink& host() { return engine_.host(); }
  Device& device() const { return optimizer_.device(); }
  const OffloadStore* offload() { return engine_.offload(); }
  Weights& weights() { return engine_.weights(); }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  StepResult run_and_update(const GlobalBatch& batch, const Update& update,
                            const SpikeLimits& limits);
  void run_passes(const GlobalBatch& batch, double loss_scale, int range);
  void update_weights(const Update& update, const SpikeLimits& limits);
  void update_expert_biases(const LossRecord& losses);
  void clip_attention(StepResult& result);

  Engine engine_;
  Optimizer optimizer_;
  StepTotals totals_;
  std::optional<QkClip> qk_clip_;
  Profiler profiler_;
  LayerProbe probe_;
};

}  // namespace megalith

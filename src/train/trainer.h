// A model with its optimizer on a device: one update, or one evaluation, at a time.
#pragma once

#include <optional>

#include "data/batch.h"
#include "models/decoder.h"
#include "optim/optimizer.h"

namespace megalith {

struct TrainerSettings {
  DecoderSettings model;
  DType precision = DType::kF32;
  int64_t seq_length = 0;
  uint64_t seed = 0;
  Recomputation recomputation;
};

struct StepResult {
  double loss = 0;           ///< The mean over the targets of the global batch.
  double gradient_norm = 0;  ///< Before clipping.
  bool skipped = false;      ///< The gradient was not finite, so nothing has changed.
};

class Trainer {
 public:
  /// The weights are zero until they are initialised or loaded. Refuses a model whose state alone
  /// is larger than the device.
  Trainer(Device& device, const TrainerSettings& settings, const OptimizerSettings& optimizer);

  /// Queues all the passes and the update, and waits once, at the end, for two numbers.
  StepResult step(const GlobalBatch& batch, const Update& update);

  /// The sum of the targets' losses, without dropout.
  double evaluate(const GlobalBatch& batch);

  ParameterStore& parameters() { return model_.parameters; }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  struct Totals {
    double loss = 0;
    double squared_norm = 0;
  };

  void run_passes(Context& context, const GlobalBatch& batch);
  Totals read_totals();

  Device& device_;
  Recomputation recomputation_;
  Model model_;
  Optimizer optimizer_;
  Tensor totals_;  // As Totals.
  Tensor loss_weight_;
};

}  // namespace megalith

// A rank's part of a model with its optimizer: one update, or one evaluation, at a time. All ranks
// call it together, and get the same results.
#pragma once

#include "data/batch.h"
#include "optim/optimizer.h"
#include "pipeline/engine.h"

namespace megalith {

struct StepResult {
  double loss = 0;           ///< The mean over the targets of the global batch.
  double gradient_norm = 0;  ///< Before clipping.
  bool skipped = false;      ///< The gradient was not finite, so nothing has changed.
};

struct LossSum {
  double loss = 0;
  int64_t targets = 0;
};

class Trainer {
 public:
  /// The weights are zero until they are initialised or loaded.
  Trainer(Device& device, Mesh& mesh, const EngineSettings& settings,
          const OptimizerSettings& optimizer);

  /// Queues all the passes and the update, and waits once, at the end, for two numbers.
  StepResult step(const GlobalBatch& batch, const Update& update);

  /// Over the global batch, without dropout.
  LossSum evaluate(const GlobalBatch& batch);

  const Model& model() const { return engine_.model(); }
  Weights& weights() { return engine_.weights(); }
  const Optimizer& optimizer() const { return optimizer_; }

 private:
  struct Totals {
    double loss = 0;
    double squared_norm = 0;
  };

  /// Clears the totals, and returns the global batch's count of targets.
  int64_t start(const GlobalBatch& batch);
  Totals read_totals();

  Device& device_;
  Mesh& mesh_;
  Engine engine_;
  Optimizer optimizer_;
  Tensor totals_;  // As Totals.
  Tensor loss_weight_;
};

}  // namespace megalith

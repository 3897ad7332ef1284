// The numbers that a step adds up on the device. They lie in one tensor, so that one collective
// sums them over the ranks and one copy brings them to the host.
#pragma once

#include <optional>
#include <vector>

#include "monitor/records.h"
#include "nn/model.h"

namespace megalith {

/// Over one global batch or several.
struct LossSums {
  std::vector<double> terms;  ///< In the order of the model's losses.
  std::vector<double> expert_loads;
  int64_t targets = 0;
  int64_t samples = 0;

  LossSums& operator+=(const LossSums& more);

  /// What a loss is a mean over.
  int64_t count_of(const LossSpec& loss) const;

  LossRecord means(const Model& model) const;
};

class StepTotals {
 public:
  /// It refers to the model.
  StepTotals(Device& device, Mesh& mesh, const Model& model);

  /// Clears the sums, and weighs every target of the global batch the same, however it is split.
  /// Without a loss scale there are no gradients.
  Losses start(const GlobalBatch& batch, std::optional<double> loss_scale = std::nullopt);

  /// fp64 [1, 1], for the squares of the gradients.
  Tensor squared_norm() const { return sums_.column_range(0, 1); }

  void sum_over_ranks() { mesh_.all.all_reduce(sums_).wait(); }

  struct Totals {
    LossSums losses;
    double squared_norm = 0;
  };

  /// Waits for the device.
  Totals read() const;

 private:
  Device& device_;
  Mesh& mesh_;
  const Model& model_;
  Tensor sums_;  // The squared norm, then the losses, then the experts' loads.
  Tensor weights_;
  LossSums counts_;
};

}  // namespace megalith

// The numbers that a step adds up on the device. They lie in one tensor, so that one collective
// sums them over the ranks and one copy brings them to the host. Reproducible sums of the
// losses and the gradient norm are exact sums in a second tensor, and are then rounded into the
// first.
#pragma once

#include <optional>
#include <vector>

#include "kernels/exact_sum.h"
#include "monitor/records.h"
#include "nn/model.h"
#include "train/spike_detector.h"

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
  /// Keeps references to the device, the mesh and the model.
  StepTotals(Device& device, Mesh& mesh, const Model& model, bool is_reproducible = false);

  /// Clears the sums, and weighs every target of the global batch the same, however it is split.
  /// Without a loss scale there are no gradients.
  Losses start(const GlobalBatch& batch, std::optional<double> loss_scale = std::nullopt);

  /// Where this rank adds the squares of its gradients.
  Tensor squares() const { return total(0); }

  /// The flags of ToFixedPoint, for reproducible sums. An overflow makes the norm NaN.
  Tensor overflow() const { return squares().column_range(exact_sum::kNonFinite, 1); }
  Tensor non_finite() const { return exact_.slice({exact_.rows() - 1, 0, {1, 1}}); }

  void sum_over_ranks();

  // The rest must follow sum_over_ranks().

  /// Makes the squared norm minus infinity if the step is a spike.
  void mark_spike(const SpikeLimits& limits, double loss_scale);

  /// fp64 [1, 1].
  Tensor squared_norm() const { return sums_.column_range(0, 1); }

  /// Whether a gradient was finite, but too large for fixed point. Waits for the device.
  bool needs_wider_range() const;

  struct Totals {
    LossSums losses;
    double squared_norm = 0;
  };

  /// Waits for the device.
  Totals read() const;

 private:
  Tensor total(int64_t column) const {
    return exact_ ? exact_.row_range(column, 1) : sums_.column_range(column, 1);
  }

  Device& device_;
  Mesh& mesh_;
  const Model& model_;
  Tensor sums_;  // The squared norm, then the losses, then the experts' loads.
  Tensor weights_;
  Tensor exact_;  // The squared norm, then the losses, then a row for non_finite().
  LossSums counts_;
};

}  // namespace megalith

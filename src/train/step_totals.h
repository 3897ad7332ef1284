// The numbers that a step adds up on the device, in one tensor, so that one collective sums them
// over the ranks and one copy brings them to the host.
#pragma once

#include "data/batch.h"
#include "models/model_settings.h"
#include "monitor/records.h"
#include "tape/context.h"

namespace megalith {

/// Over one global batch or several.
struct LossSums {
  double tokens = 0;
  std::optional<double> sentences;
  std::optional<double> balance;
  std::vector<std::vector<int64_t>> expert_loads;
  int64_t targets = 0;
  int64_t samples = 0;

  LossSums& operator+=(const LossSums& more);
  LossRecord means() const;
};

class StepTotals {
 public:
  StepTotals(Device& device, Mesh& mesh, const ModelSettings& model);

  /// Clears the sums, and weighs every target of the global batch the same, however it is cut.
  /// Without a loss scale there are no gradients.
  Losses start(const GlobalBatch& batch, std::optional<double> loss_scale = std::nullopt);

  /// fp64 [1, 1], for the squares of the gradients.
  Tensor squared_norm() const;

  void sum_over_ranks();

  struct Totals {
    LossSums losses;
    double squared_norm = 0;
  };

  /// Waits for the device.
  Totals read() const;

 private:
  Device& device_;
  Mesh& mesh_;
  bool has_sentences_;
  std::vector<int64_t> mixtures_;  // The experts of each block that has any.
  Tensor sums_;                    // Their loads come last.
  Tensor weights_;
  int64_t targets_ = 0;
  int64_t samples_ = 0;
};

}  // namespace megalith

// Multi-token prediction (MTP), as in DeepSeek-V3. Layer k, from 1, joins the last hidden state of
// the layer before it to the embedding of the token k places ahead. It then runs one block and a
// norm, and the model's own head predicts the token after that one.
#pragma once

#include "nn/linear.h"
#include "ops/core/reshape.h"

namespace megalith::nn {

inline constexpr const char* kMtpLoss = "mtp";

struct MtpSettings {
  int64_t layers = 0;
  double loss_weight = 0.1;  ///< Of the mean of the layers' losses.

  /// As in the paper, each layer's sum is divided by the number of the main loss's targets.
  LossSpec loss() const {
    return {.name = kMtpLoss, .weight = loss_weight / static_cast<double>(layers)};
  }
};

/// Makes the input of an MTP block. Parameters: `embedding_norm`, `hidden_norm` and
/// `projection.weight`.
class MtpProjection {
 public:
  MtpProjection(const Scope& scope, const StackSettings& stack)
      : embedding_norm_(scope / "embedding_norm", stack),
        hidden_norm_(scope / "hidden_norm", stack),
        projection_(scope.without_lora() / "projection",
                    LinearSettings::unbiased(2 * stack.hidden, stack.hidden, stack.init_std)) {}

  Value operator()(Context& context, const Value& embedded, const Value& hidden) const {
    return projection_(context, concat(context, {embedding_norm_(context, embedded),
                                                 hidden_norm_(context, hidden)}));
  }

 private:
  Norm embedding_norm_;
  Norm hidden_norm_;
  Linear projection_;
};

}  // namespace megalith::nn

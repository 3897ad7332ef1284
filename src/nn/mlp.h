// The feed-forward network, with its width split over the tensor-parallel ranks.
//
// Parameters: `up.{weight,bias}`, with the gate's rows first if there is one, and
// `down.{weight,bias}`.
#pragma once

#include "nn/linear.h"
#include "ops/core/mlp.h"

namespace megalith::nn {

struct MlpSettings {
  int64_t width = 0;  ///< Of each of the two branches, if it has a gate.
  Activation activation = Activation::kGeluTanh;
  GluClamp clamp;

  bool is_gated() const { return inputs_per_output(activation) > 1; }
  MlpSettings with_width(int64_t other) const { return {other, activation, clamp}; }
};

inline MlpWeights mlp_weights(const Scope& parent, const StackSettings& stack,
                              const MlpSettings& settings) {
  const Scope scope = parent.counted_as(GemmKind::kMlp);
  const Extent own = scope.setup().tensor.of(settings.width);
  std::vector<Band> outputs = {{own}};
  if (settings.is_gated()) outputs.push_back({{settings.width + own.first, own.count}});
  LinearSettings first{stack.hidden, std::ssize(outputs) * settings.width, stack.init_std,
                       stack.has_biases};
  if (!scope.setup().lora.fuses_gate_and_up)
    first.projections.assign(outputs.size(), settings.width);
  const ColumnParallelLinear up(scope / "up", first, outputs);
  const RowParallelLinear down(
      scope / "down", {settings.width, stack.hidden, stack.output_init_std(), stack.has_biases},
      own);
  return {up.weights(), settings.activation, down.weights(), settings.clamp};
}

class Mlp {
 public:
  Mlp(const Scope& scope, const StackSettings& stack, const MlpSettings& settings)
      : weights_(mlp_weights(scope, stack, settings)),
        dropout_(scope.dropout(stack.hidden_dropout)) {}

  Branch operator()(Context& context, const Batch& batch, const LinearInput& x) const {
    return Branch([this, &context, &batch, x](const Value& residual) {
      return mlp(context, x.value, weights_, {residual, dropout_.mask(context, batch)});
    });
  }

 private:
  MlpWeights weights_;
  DropoutSite dropout_;
};

}  // namespace megalith::nn

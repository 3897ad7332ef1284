// Linear layers, in Megatron's three forms of tensor parallelism. Parameters: `weight`
// [outputs, inputs], and optionally `bias` [1, outputs]. The two parallel forms run in FP8 when the
// pass does.
#pragma once

#include <vector>

#include "nn/norm.h"
#include "ops/core/linear.h"

namespace megalith::nn {

struct LinearSettings {
  int64_t inputs = 0;
  int64_t outputs = 0;
  double init_std = 0;
  bool has_bias = true;

  Shape shape() const { return {outputs, inputs}; }
};

/// Replicated on every tensor-parallel rank, and applied within the residual stream.
class Linear {
 public:
  Linear(const Scope& scope, const LinearSettings& settings)
      : weights_{scope.matrix("weight", scope.on_stream(settings.shape()), settings.init_std)} {
    if (settings.has_bias)
      weights_.bias = scope.vector("bias", scope.on_stream({1, settings.outputs}), 0);
    scope.count_gemm(settings.shape());
  }

  Value operator()(Context& context, const Value& x) const { return linear(context, x, weights_); }

 private:
  LinearWeights weights_;
};

/// The input of a column-parallel layer: a value, or a norm that may cast its result for the layer.
struct LinearInput {
  LinearInput(Value x) : value(std::move(x)) {}
  LinearInput(Normed&& x) : value(std::move(x).for_linear()) {}

  Value value;
};

/// Reads the residual stream, and gives this rank's part of the outputs.
class ColumnParallelLinear {
 public:
  /// `own` are this rank's outputs. Those in `shared` are replicated on several ranks, each of
  /// which gets only a part of their gradient.
  ColumnParallelLinear(const Scope& scope, const LinearSettings& settings,
                       const std::vector<Band>& own, const Extent& shared = {}) {
    const auto place = [&](int64_t inputs) {
      Placement placement = Placement::rows({settings.outputs, inputs}, own);
      placement.partial = {shared.first, 0, {shared.count, inputs}};
      return placement;
    };
    weights_.weight = scope.matrix("weight", place(settings.inputs), settings.init_std);
    if (settings.has_bias) weights_.bias = scope.vector("bias", place(1).transposed(), 0);
    scope.count_gemm(settings.shape());
  }

  Value operator()(Context& context, const LinearInput& x) const {
    return column_parallel_linear(context, x.value, weights_);
  }

  const LinearWeights& weights() const { return weights_; }

 private:
  LinearWeights weights_{.allows_fp8 = true};
};

/// Reads this rank's part of the inputs, and writes to the residual stream.
class RowParallelLinear {
 public:
  RowParallelLinear(const Scope& scope, const LinearSettings& settings, const Extent& own_inputs) {
    const Placement by_inputs =
        Placement::rows({settings.inputs, settings.outputs}, {{own_inputs}});
    weights_.weight = scope.matrix("weight", by_inputs.transposed(), settings.init_std);
    if (settings.has_bias)
      weights_.bias = scope.vector("bias", scope.replicated({1, settings.outputs}), 0);
    scope.count_gemm(settings.shape());
  }

  Value operator()(Context& context, const Value& x, const Residual& residual = {}) const {
    return row_parallel_linear(context, x, weights_, residual);
  }

  const LinearWeights& weights() const { return weights_; }

 private:
  LinearWeights weights_{.allows_fp8 = true};
};

}  // namespace megalith::nn

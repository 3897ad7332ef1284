// Linear layers, in Megatron's three forms of tensor parallelism. Parameters: `weight`
// [outputs, inputs], and optionally `bias` [1, outputs]. The two parallel forms run in FP8 when the
// pass does. All three have LoRA adapters if their scope has a lora_rank().
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "nn/norm.h"
#include "ops/core/linear.h"

namespace megalith::nn {

struct LinearSettings {
  int64_t inputs = 0;
  int64_t outputs = 0;
  double init_std = 0;
  bool has_bias = true;

  /// For a layer that fuses projections with LoRA adapters of their own: the outputs of each.
  std::vector<int64_t> projections;
  Parameter* lora_a = nullptr;  ///< Optional: another layer's As, of which it shares the first.

  static LinearSettings unbiased(int64_t from, int64_t to, double stddev) {
    return {.inputs = from, .outputs = to, .init_std = stddev, .has_bias = false};
  }

  Shape shape() const { return {outputs, inputs}; }
  int64_t lora_pairs() const { return projections.empty() ? 1 : std::ssize(projections); }
};

/// As in PEFT, B starts at zero, and A with the standard deviation of PyTorch's linear layers.
inline void add_lora(const Scope& scope, const LinearSettings& settings, Placement a,
                     const Placement& b, LinearWeights& weights) {
  LoraWeights lora{.a = settings.lora_a, .scale = static_cast<float>(scope.setup().lora.scale())};
  scope.count_gemm(a.global);
  scope.count_gemm(b.global);
  if (lora.a == nullptr)
    lora.a = scope.adapter(kLoraA, std::move(a), 1 / std::sqrt(3 * settings.inputs));
  lora.b = scope.adapter(kLoraB, b, 0);
  Extent pair;
  for (int64_t i = 0; i < settings.lora_pairs(); ++i) {
    pair = {pair.end(), settings.projections.empty() ? settings.outputs : settings.projections[i]};
    int64_t& own = lora.outputs.emplace_back();
    for (const Piece& piece : b.pieces)
      own += overlap(pair, {piece.global.row, piece.global.shape.rows}).count;
  }
  weights.lora = std::make_shared<const LoraWeights>(std::move(lora));
  scope.builder().add_adapted_weight({weights.weight, weights.lora});
}

/// Replicated on every tensor-parallel rank, and applied within the residual stream.
class Linear {
 public:
  Linear(const Scope& scope, const LinearSettings& settings)
      : weights_{scope.matrix("weight", scope.on_stream(settings.shape()), settings.init_std)} {
    if (settings.has_bias)
      weights_.bias = scope.vector("bias", scope.on_stream({1, settings.outputs}), 0);
    scope.count_gemm(settings.shape(), weights_.weight);
    if (const int64_t rank = scope.lora_rank(); rank > 0) {
      add_lora(scope, settings, scope.on_stream({rank, settings.inputs}),
               scope.on_stream({settings.outputs, rank}), weights_);
    }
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
    scope.count_gemm(settings.shape(), weights_.weight);
    if (const int64_t rank = scope.lora_rank(); rank > 0) {
      const Shape a{settings.lora_pairs() * rank, settings.inputs};
      add_lora(scope, settings, scope.replicated_with_partial_gradient(a), place(rank), weights_);
    }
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
    const auto place = [&](int64_t outputs) {
      return Placement::rows({settings.inputs, outputs}, {{own_inputs}}).transposed();
    };
    weights_.weight = scope.matrix("weight", place(settings.outputs), settings.init_std);
    if (settings.has_bias)
      weights_.bias = scope.vector("bias", scope.replicated({1, settings.outputs}), 0);
    scope.count_gemm(settings.shape(), weights_.weight);
    if (const int64_t rank = scope.lora_rank(); rank > 0) {
      add_lora(scope, settings, place(rank),
               scope.replicated_with_partial_gradient({settings.outputs, rank}), weights_);
    }
  }

  Value operator()(Context& context, const Value& x, const Residual& residual = {}) const {
    return row_parallel_linear(context, x, weights_, residual);
  }

  const LinearWeights& weights() const { return weights_; }

 private:
  LinearWeights weights_{.allows_fp8 = true};
};

}  // namespace megalith::nn

// LayerNorm and RMSNorm. Parameters: `gain`, which holds 1 less in a zero-centered norm, and for
// LayerNorm `bias`.
#pragma once

#include "nn/module.h"
#include "ops/core/norm.h"

namespace megalith::nn {

/// The result of a norm that has yet to run. Used as a Value, it is an ordinary one.
class [[nodiscard]] Normed {
 public:
  Normed(Context& context, Value x, const NormWeights& weights, bool may_cast)
      : context_(context), x_(std::move(x)), weights_(weights), may_cast_(may_cast) {}

  operator Value() && { return run(norm); }

  /// For a result that only column-parallel layers read. In FP8 the norm then casts it.
  Value for_linear() && { return run(may_cast_ ? norm_for_linear : norm); }

 private:
  Value run(decltype(norm)& op) { return weights_.weight ? op(context_, x_, weights_) : x_; }

  Context& context_;
  Value x_;
  NormWeights weights_;
  bool may_cast_;
};

class Norm {
 public:
  /// The identity, for a norm that a model may not have.
  Norm() = default;

  /// Over the residual stream.
  Norm(const Scope& scope, const StackSettings& stack)
      : Norm(scope, stack.norm, scope.on_stream({1, stack.hidden})) {}

  Norm(const Scope& scope, const NormSettings& settings, const Placement& placement)
      : weights_{settings.kind, static_cast<float>(settings.epsilon),
                 scope.vector("gain", placement, settings.is_zero_centered ? 0 : 1),
                 settings.kind == NormKind::kLayer ? scope.vector("bias", placement, 0) : nullptr,
                 settings.is_zero_centered ? 1.0F : 0.0F},
        may_cast_(scope.lora_rank() == 0) {}

  Normed operator()(Context& context, const Value& x) const {
    return {context, x, weights_, may_cast_};
  }

  /// Normalises each head in some columns of x separately. Works in place if `x` is moved in.
  Value each_head(Context& context, Value x, const Extent& columns) const {
    return weights_.weight ? norm_heads(context, std::move(x), columns, weights_) : std::move(x);
  }

  /// The same for all of a projection, of which x has `bands` from `first_column` on.
  Value across_heads(Context& context, Value x, int64_t first_column,
                     const std::vector<Band>& bands) const {
    return norm_across_ranks(context, std::move(x), first_column, bands, weights_);
  }

 private:
  NormWeights weights_;
  bool may_cast_ = false;  // LoRA reads its input in the compute type.
};

}  // namespace megalith::nn

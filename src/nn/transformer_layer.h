// The classic encoder and decoder layers, with their norms in any of three places.
#pragma once

#include "nn/attention.h"
#include "nn/moe.h"

namespace megalith::nn {

enum class NormPlacement {
  kPre,             ///< x + f(norm(x))
  kPreAndResidual,  ///< norm(x) + f(norm(x))
  kPost,            ///< norm(x + f(x))
};

/// A module with its norm and its residual connection.
template <class Module>
class Sublayer {
 public:
  template <class... Arguments>
  Sublayer(NormPlacement placement, const Norm& norm, const Arguments&... arguments)
      : placement_(placement), norm_(norm), module_(arguments...) {}

  template <class... Inputs>
  Value operator()(Context& context, const Batch& batch, const Value& x,
                   const Inputs&... more) const {
    if (placement_ == NormPlacement::kPre)
      return x + module_(context, batch, norm_(context, x), more...);
    if (placement_ == NormPlacement::kPost)
      return norm_(context, x + module_(context, batch, x, more...));
    const Value normed = norm_(context, x);
    return normed + module_(context, batch, normed, more...);
  }

 private:
  NormPlacement placement_;
  Norm norm_;
  Module module_;
};

struct TransformerLayerSettings {
  const StackSettings& stack;
  NormPlacement placement;
  AttentionSettings attention;
  MlpSettings mlp;
  const MoeSettings& experts;
  bool has_cross_attention = false;
};

/// Parameters: `attention_norm`, `attention`, `mlp_norm` and `mlp` or the experts; in a decoder
/// also `cross_attention_norm` and `cross_attention`.
class TransformerLayer {
 public:
  /// `block_index` counts through both stacks of a model that has two.
  TransformerLayer(const Scope& scope, const TransformerLayerSettings& settings,
                   int64_t block_index)
      : attention_(settings.placement, Norm(scope / "attention_norm", settings.stack),
                   scope / "attention", settings.stack, settings.attention.in_layer(block_index)),
        cross_attention_(make_cross_attention(scope, settings)),
        mlp_(settings.placement, Norm(scope / "mlp_norm", settings.stack), scope, settings.stack,
             settings.mlp, settings.experts, block_index) {}

  /// `bias` is the stack's relative bias, and `memory` the encoder's output, where there are any.
  Value operator()(Context& context, const Batch& batch, const Value& x, const Value& bias = {},
                   const Value& memory = {}) const {
    Value h = attention_(context, batch, x, bias);
    if (cross_attention_) h = (*cross_attention_)(context, batch, h, memory);
    return mlp_(context, batch, h);
  }

 private:
  static std::optional<Sublayer<CrossAttention>> make_cross_attention(
      const Scope& scope, const TransformerLayerSettings& settings) {
    if (!settings.has_cross_attention) return std::nullopt;
    return Sublayer<CrossAttention>(settings.placement,
                                    Norm(scope / "cross_attention_norm", settings.stack),
                                    scope / "cross_attention", settings.stack, settings.attention);
  }

  Sublayer<Attention> attention_;
  std::optional<Sublayer<CrossAttention>> cross_attention_;
  Sublayer<FeedForward> mlp_;
};

}  // namespace megalith::nn

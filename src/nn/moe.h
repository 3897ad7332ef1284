// A mixture of experts (MoE), with its experts spread over the expert-parallel ranks.
//
// Parameters, in the scope of the block:
//   router.weight                              [experts, hidden]
//   experts.<e>.mlp.{up,down}.{weight,bias}
//   mixer.{weight,bias}, mlp.*                 in the residual form: two logits, and a dense MLP
#pragma once

#include <algorithm>
#include <variant>
#include <vector>

#include "nn/mlp.h"
#include "ops/moe/moe.h"

namespace megalith::nn {

struct MoeSettings {
  std::vector<int64_t> counts;  ///< For each block, where 1 is a dense MLP; or empty for all dense.
  int64_t top_k = 1;            ///< The experts that each token chooses.
  bool is_dropless = false;     ///< Mixtral's routing in place of DeepSpeed's.
  bool is_residual = false;     ///< A dense MLP beside the experts, and a learned blend of the two.
  double balance_weight = 0.1;  ///< Of the sum of the blocks' load-balancing losses.
  bool has_equal_batches = false;  ///< Whether all ranks' training micro-batches are equally long.

  // For DeepSpeed's routing alone.
  bool drops_tokens = true;
  bool draws_second = true;  ///< Whether the second choice is made with noise.
  ExpertCapacity capacity{.minimum = 4};

  bool any() const { return !counts.empty(); }
  bool has_capacity() const { return !is_dropless && drops_tokens; }
  int64_t count_in(int64_t block) const { return any() ? counts.at(block) : 1; }

  /// The counts of the blocks that have experts.
  std::vector<int64_t> sparse_counts() const {
    std::vector<int64_t> found = counts;
    std::erase(found, 1);
    return found;
  }
};

class Moe {
 public:
  Moe(const Scope& block, const StackSettings& stack, const MlpSettings& mlp,
      const MoeSettings& settings, int64_t count)
      : weights_{.router = make_router(block, stack, settings, count),
                 .has_equal_batches = settings.has_equal_batches},
        dropout_((block / "mlp").dropout(stack.hidden_dropout)) {
    if (settings.is_residual) {
      weights_.residual = {make_logits(block / "mixer", {2, stack.hidden}, true),
                           mlp_weights(block / "mlp", stack, mlp)};
    }
    const Scope here = (block / "experts").in_new_unit(Scope::Holder::kThisRank);
    const Scope elsewhere = (block / "experts").in_new_unit(Scope::Holder::kOtherRanks);
    const Extent own = block.setup().experts.of(count);
    for (int64_t i = 0; i < count; ++i) {
      const bool is_here = i >= own.first && i < own.end();
      const Scope expert = (is_here ? here : elsewhere) / i / "mlp";
      // A token passes through only top_k of them.
      const MlpWeights one =
          mlp_weights(i < settings.top_k ? expert : expert.uncounted(), stack, mlp);
      if (is_here) weights_.experts.push_back(one);
    }
  }

  Branch operator()(Context& context, const Batch& batch, const Value& x) const {
    return Branch([this, &context, &batch, x](const Value& residual) {
      return moe(context, batch, x, weights_, {residual, dropout_.mask(context, batch)});
    });
  }

 private:
  /// The weights start with the standard deviation of PyTorch's uniform ones.
  static LinearWeights make_logits(const Scope& scope, Shape shape, bool has_bias) {
    scope.counted_as(GemmKind::kMlp).count_gemm(shape);
    LinearWeights logits{scope.table("weight", scope.replicated_with_partial_gradient(shape),
                                     1 / std::sqrt(3 * shape.columns))};
    if (has_bias)
      logits.bias =
          scope.vector("bias", scope.replicated_with_partial_gradient({1, shape.rows}), 0);
    return logits;
  }

  static RouterWeights make_router(const Scope& block, const StackSettings& stack,
                                   const MoeSettings& settings, int64_t count) {
    // The router applies the loss's coefficient itself.
    block.builder().add_loss({kBalanceLoss, LossSpec::MeanOver::kSamples});
    return {
        .logits = make_logits(block / "router", {count, stack.hidden}, false),
        .top_k = settings.top_k,
        .normalises = settings.is_dropless || settings.top_k > 1,
        .draws_second = !settings.is_dropless && settings.top_k > 1 && settings.draws_second,
        .stream = block.random("router"),
        .capacity = settings.has_capacity() ? std::optional(settings.capacity) : std::nullopt,
        .balance = ExpertBalance{settings.balance_weight, settings.is_dropless ? settings.top_k : 1,
                                 block.builder().add_router(count)}};
  }

  MoeWeights weights_;
  DropoutSite dropout_;
};

/// The MLP of one block, or its experts if it has any.
class FeedForward {
 public:
  FeedForward(const Scope& block, const StackSettings& stack, const MlpSettings& mlp,
              const MoeSettings& experts, int64_t block_index)
      : module_(experts.count_in(block_index) > 1
                    ? Either(Moe(block, stack, mlp, experts, experts.count_in(block_index)))
                    : Either(Mlp(block / "mlp", stack, mlp))) {}

  /// `x` is a Value or the result of a Norm.
  template <class Input>
  Branch operator()(Context& context, const Batch& batch, Input&& x) const {
    return std::visit(
        [&](const auto& chosen) { return chosen(context, batch, std::forward<Input>(x)); },
        module_);
  }

 private:
  using Either = std::variant<Mlp, Moe>;

  Either module_;
};

}  // namespace megalith::nn

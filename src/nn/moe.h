// A mixture of experts (MoE), with its experts spread over the expert-parallel ranks.
//
// Parameters, in the scope of the block:
//   router.weight                              [experts, hidden]
//   router.bias                                optional: of the logits
//   router.expert_bias                         optional state: for balancing the choices
//   experts.<e>.mlp.{up,down}.{weight,bias}
//   shared.mlp.*, shared.gate.weight           optional: the shared expert, and its gate
//   mixer.{weight,bias}, mlp.*                 in the residual form: two logits, and a dense MLP
//
// LoRA adapts the MLPs that every token passes through, but not the routed experts or the routers.
#pragma once

#include <algorithm>
#include <variant>
#include <vector>

#include "nn/mlp.h"
#include "ops/moe/moe.h"

namespace megalith::nn {

/// Which tokens share a load-balancing loss.
enum class BalanceScope { kMicroBatch, kSequence, kNone };

struct MoeSettings {
  std::vector<int64_t> counts;  ///< For each block, where 1 is a dense MLP; or empty for all dense.
  int64_t top_k = 1;            ///< The experts that each token chooses.
  bool is_dropless = false;     ///< Mixtral's routing in place of DeepSpeed's.
  bool is_residual = false;     ///< A dense MLP beside the experts, and a learned blend of the two.
  double balance_weight = 0.1;  ///< Of the sum of the blocks' load-balancing losses.
  bool has_equal_batches = false;  ///< Whether all ranks' training micro-batches are equally long.

  int64_t width = 0;         ///< Of each expert; 0 for that of the dense MLP.
  int64_t shared_width = 0;  ///< Of the shared expert; 0 for none.
  bool has_shared_gate = false;
  bool has_router_bias = false;
  BalanceScope balance = BalanceScope::kMicroBatch;
  double z_loss_weight = 0;  ///< Of the sum of the routers' z-losses.

  // For dropless routing alone.
  RouterChoice router;
  bool normalises = true;  ///< Whether a token's gates are divided by their sum.
  double scale = 1;        ///< Of the gates, after that.
  bool has_expert_bias = false;
  double bias_update_rate = 1e-3;

  // For DeepSpeed's routing alone.
  bool drops_tokens = true;
  bool draws_second = true;  ///< Whether the second choice is made with noise.
  ExpertCapacity capacity{.minimum = 4};

  bool any() const { return !counts.empty(); }
  bool has_capacity() const { return !is_dropless && drops_tokens; }
  int64_t count_in(int64_t block) const { return any() ? counts.at(block) : 1; }
  int64_t width_beside(const MlpSettings& mlp) const { return width > 0 ? width : mlp.width; }

  /// The number of experts in each block that has any.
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
      weights_.residual = {make_logits(block / "mixer", {2, stack.hidden}, /*has_bias=*/true),
                           mlp_weights(block / "mlp", stack, mlp)};
    }
    if (settings.shared_width > 0) {
      const Scope shared = block / "shared";
      weights_.shared = {mlp_weights(shared / "mlp", stack, mlp.with_width(settings.shared_width))};
      if (settings.has_shared_gate)
        weights_.shared->gate = make_logits(shared / "gate", {1, stack.hidden}, /*has_bias=*/false);
    }
    const MlpSettings each = mlp.with_width(settings.width_beside(mlp));
    const Scope here =
        (block / "experts").in_new_unit(Scope::Holder::kThisRank).uncounted().without_lora();
    const Extent own = block.setup().experts.of(count);
    for (int64_t i = own.first; i < own.end(); ++i)
      weights_.experts.push_back(mlp_weights(here / i / "mlp", stack, each));
    for (const LinearWeights& linear : {weights_.experts[0].up, weights_.experts[0].down}) {
      const auto [outputs, inputs] = linear.weight->spec().placement.global;
      // A token passes through only top_k of them.
      block.counted_as(GemmKind::kMlp)
          .count_gemm({settings.top_k * outputs, inputs}, linear.weight);
      const int64_t size = outputs * (inputs + (linear.bias != nullptr ? 1 : 0));
      block.builder().count_parameters_elsewhere((count - own.count) * size);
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
    LinearWeights logits{scope.table("weight", scope.replicated_with_partial_gradient(shape),
                                     1 / std::sqrt(3 * shape.columns))};
    scope.counted_as(GemmKind::kMlp).count_gemm(shape, logits.weight);
    if (has_bias)
      logits.bias =
          scope.vector("bias", scope.replicated_with_partial_gradient({1, shape.rows}), 0);
    return logits;
  }

  static RouterWeights make_router(const Scope& block, const StackSettings& stack,
                                   const MoeSettings& settings, int64_t count) {
    ModelBuilder& model = block.builder();
    const Scope scope = block / "router";
    // The router applies this loss's coefficient itself.
    model.add_loss({kBalanceLoss, LossSpec::MeanOver::kSamples});
    if (settings.z_loss_weight > 0)
      model.add_loss({kRouterZLoss, LossSpec::MeanOver::kSamples, settings.z_loss_weight});
    const LinearWeights logits =
        make_logits(scope, {count, stack.hidden}, settings.has_router_bias);
    Parameter* bias = settings.has_expert_bias ? scope.state("expert_bias", count) : nullptr;
    // LoRA must not change the base model, and this bias is a part of it.
    const double bias_rate = block.setup().lora.is_on() ? 0 : settings.bias_update_rate;
    const ExpertBalance balance{
        .weight = settings.balance == BalanceScope::kNone ? 0 : settings.balance_weight,
        .choices = settings.is_dropless ? settings.top_k : 1,
        .first_load = model.add_router(count, bias, bias_rate),
        .is_by_sample = settings.balance == BalanceScope::kSequence};
    return {.logits = logits,
            .top_k = settings.top_k,
            .rule = settings.router,
            .expert_bias = bias,
            .normalises = settings.is_dropless ? settings.normalises : settings.top_k > 1,
            .scale = static_cast<float>(settings.scale),
            .draws_second = !settings.is_dropless && settings.top_k > 1 && settings.draws_second,
            .stream = block.random("router"),
            .capacity = settings.has_capacity() ? std::optional(settings.capacity) : std::nullopt,
            .balance = balance,
            .has_z_loss = settings.z_loss_weight > 0};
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

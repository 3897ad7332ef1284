// The rows of ModelConfig's table for a mixture of experts, and the rules between them.
#include "base/error.h"
#include "base/integers.h"
#include "models/model_config.h"

namespace megalith {
namespace {

constexpr int64_t kMaxExperts = 1 << 12;

Field& add_expert_field(FieldTable& table, const nn::MoeSettings& experts, const char* key,
                        auto&... member) {
  return table.add(std::string("experts/") + key, member...)
      .stored_if(experts.any())
      .only_if(experts.any(), "without experts");
}

// clang-format off

void add_expert_size_fields(FieldTable& table, nn::MoeSettings& experts) {
  const auto moe = [&](const char* key, auto& member) -> Field& {
    return add_expert_field(table, experts, key, member);
  };
  moe("residual", experts.is_residual)
      .choice("--mlp-type", {{"standard", false}, {"residual", true}},
              "With residual, a dense MLP runs beside the experts. Default: standard.");
  moe("width", experts.width).size().or_zero().stored_if(experts.width > 0)
      .flag("--moe-ffn-hidden-size", "The width of each expert. Default: --ffn-hidden-size.");
  moe("shared_width", experts.shared_width).size().or_zero().stored_if(experts.shared_width > 0)
      .flag("--moe-shared-expert-intermediate-size", "Adds a shared expert of this width, which "
            "every token passes. For several, give the sum of their widths.");
  moe("shared_gate", experts.has_shared_gate).stored_if(experts.has_shared_gate)
      .only_if(experts.shared_width > 0, "without --moe-shared-expert-intermediate-size")
      .toggle("--moe-shared-expert-gate", true,
              "Weighs the shared expert by a learned sigmoid gate, as in Qwen2-MoE.");
}

void add_router_fields(FieldTable& table, nn::MoeSettings& experts) {
  const auto moe = [&](const char* key, auto&... member) -> Field& {
    return add_expert_field(table, experts, key, member...);
  };
  RouterChoice& rule = experts.router;
  const std::vector<std::string> scores = {"softmax", "sigmoid"};
  moe("router_bias", experts.has_router_bias).stored_if(experts.has_router_bias)
      .toggle("--add-router-bias", true, "A learned bias on the router's logits, as in gpt-oss.");
  moe("score", rule.score, scores).stored_if(rule.score != ScoreFunction::kSoftmax)
      .flag("--moe-router-score-function", "What turns the router's logits into scores. Default: "
            "softmax.");
  moe("normalised", experts.normalises).stored_if(!experts.normalises)
      .see("--moe-router-pre-softmax");
  moe("scale", experts.scale).above(0).at_most(1e6).stored_if(experts.scale != 1)
      .flag("--moe-router-topk-scaling-factor", "Multiplies the weights of the chosen experts. "
            "Default: 1.");
  moe("groups", rule.groups).size(RouterChoice::kMaxGroups).stored_if(rule.groups > 1)
      .flag("--moe-router-num-groups", "Group-limited routing: divides the experts into this many "
            "groups, each scored by its two best experts. Default: 1.");
  moe("top_groups", rule.top_groups).size(RouterChoice::kMaxGroups).stored_if(rule.groups > 1)
      .flag("--moe-router-group-topk", "The number of groups within which a token chooses its "
            "experts. Default: 1.");
}

void add_balance_fields(FieldTable& table, nn::MoeSettings& experts) {
  const auto moe = [&](const char* key, auto&... member) -> Field& {
    return add_expert_field(table, experts, key, member...);
  };
  const std::vector<std::string> scopes = {"aux_loss", "seq_aux_loss", "none"};
  moe("balance_weight", experts.balance_weight).at_least(0).changes()
      .only_if(experts.balance != nn::BalanceScope::kNone,
               "with --moe-router-load-balancing-type none")
      .flag("--moe-loss-coeff", "The weight of each layer's load-balancing loss. Default: 0.1, "
            "but 0 with Megatron-LM's defaults.");
  moe("balance", experts.balance, scopes).changes()
      .stored_if(experts.any() && experts.balance != nn::BalanceScope::kMicroBatch)
      .flag("--moe-router-load-balancing-type", "A load-balancing loss for each micro-batch, for "
            "each sequence, or not at all. Default: aux_loss.");
  moe("z_loss_weight", experts.z_loss_weight).at_least(0).changes()
      .stored_if(experts.any() && experts.z_loss_weight > 0)
      .flag("--moe-z-loss-coeff", "The weight of each router's z-loss, the mean squared "
            "log-sum-exp of its logits. Default: 0.");
  moe("expert_bias", experts.has_expert_bias).stored_if(experts.has_expert_bias)
      .toggle("--moe-router-enable-expert-bias", true, "Balances the load without a loss, as in "
              "DeepSeek-V3: a bias on the scores favours the experts that had few tokens.");
  moe("bias_update_rate", experts.bias_update_rate).at_least(0).at_most(1).changes()
      .stored_if(experts.has_expert_bias)
      .only_if(experts.has_expert_bias, "without --moe-router-enable-expert-bias")
      .flag("--moe-router-bias-update-rate", "How far each update moves that bias. Default: 0.001.");
}

void add_deepspeed_routing_fields(FieldTable& table, nn::MoeSettings& experts) {
  const auto deepspeed = [&](const char* key, auto& member) -> Field& {
    return add_expert_field(table, experts, key, member).changes()
        .stored_if(experts.any() && !experts.is_dropless)
        .only_if(!experts.is_dropless, "with dropless routing");
  };
  const auto capacity = [&](const char* key, auto& member) -> Field& {
    return deepspeed(key, member).only_if(experts.drops_tokens, "when no tokens are dropped");
  };
  capacity("training_capacity", experts.capacity.training).above(0)
      .flag("--moe-train-capacity-factor", "An expert takes at most this many times its even share "
            "of a micro-batch. Default: 1.");
  capacity("evaluation_capacity", experts.capacity.evaluation).above(0)
      .flag("--moe-eval-capacity-factor", "The capacity factor in evaluation. Default: 1.");
  capacity("least_capacity", experts.capacity.minimum).at_least(0)
      .flag("--moe-min-capacity", "The tokens for which an expert always has room. Default: 4.");
  deepspeed("drops_tokens", experts.drops_tokens)
      .toggle("--disable-moe-token-dropping", false, "DeepSpeed's routing without a capacity.");
  deepspeed("draws_second", experts.draws_second).only_if(experts.top_k > 1, "with --topk 1")
      .toggle("--disable-moe-top2-2nd-expert-sampling", false,
              "A token's second expert is the second best, without noise.");
}

// clang-format on

void check_expert_groups(const RouterChoice& rule, int64_t count, int64_t top_k) {
  if (rule.top_groups > rule.groups) {
    refuse("--moe-router-group-topk {} must not be above --moe-router-num-groups {}",
           rule.top_groups, rule.groups);
  }
  if (count % rule.groups != 0) {
    refuse("--moe-router-num-groups {} must divide --num-experts {}; try {}", rule.groups, count,
           nearest_divisor(count, rule.groups));
  }
  if (const int64_t size = count / rule.groups; top_k > size * rule.top_groups) {
    refuse("--moe-router-group-topk {} leaves {} experts for a token's {} choices; try {}",
           rule.top_groups, size * rule.top_groups, top_k, divide_up(top_k, size));
  }
}

}  // namespace

void ModelConfig::add_expert_fields(FieldTable& table) {
  table.add("experts/counts", experts.counts).see("--num-experts");
  add_expert_field(table, experts, "top_k", experts.top_k)
      .size(kMaxExperts)
      .flag("--topk", "The number of experts that each token is routed to. Default: 1.");
  add_expert_field(table, experts, "dropless", experts.is_dropless)
      .toggle("--moe-dropless", true,
              "Mixtral's routing in place of DeepSpeed's: any --topk, no capacity and no noise.");
  add_expert_size_fields(table, experts);
  add_router_fields(table, experts);
  add_balance_fields(table, experts);
  add_deepspeed_routing_fields(table, experts);
}

void ModelConfig::check_experts() const {
  if (std::ssize(experts.counts) != blocks() || experts.sparse_counts().empty())
    refuse("--num-experts needs a count for each of {} blocks, and one above 1", blocks());
  for (const int64_t count : experts.sparse_counts()) {
    if (count < 1 || count > kMaxExperts)
      refuse("--num-experts must be between 1 and {}, not {}", kMaxExperts, count);
    if (experts.top_k > count) {
      refuse("--topk (--moe-router-topk) must be between 1 and --num-experts {}, not {}", count,
             experts.top_k);
    }
    check_expert_groups(experts.router, count, experts.top_k);
  }
  if (experts.top_k > 2 && !experts.is_dropless)
    refuse("--topk {} needs --moe-dropless; DeepSpeed's routing takes 1 or 2", experts.top_k);
}

}  // namespace megalith

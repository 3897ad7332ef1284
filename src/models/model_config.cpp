#include "models/model_config.h"

#include <numeric>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

constexpr int64_t kMaxLayers = 1 << 14;
constexpr int64_t kMaxHeads = 1 << 16;  // A dropout mask has 16 bits for the head.
constexpr int64_t kMaxPositions = 1 << 30;
constexpr int64_t kMaxExperts = 1 << 12;

void check_experts(const nn::MoeSettings& experts, int64_t blocks) {
  if (std::ssize(experts.counts) != blocks || experts.sparse_counts().empty())
    refuse("--num-experts needs a count for each of {} blocks, and one above 1", blocks);
  for (const int64_t count : experts.sparse_counts()) {
    if (count < 1 || count > kMaxExperts)
      refuse("--num-experts must be between 1 and {}, not {}", kMaxExperts, count);
    if (experts.top_k > count)
      refuse("--topk must be between 1 and --num-experts {}, not {}", count, experts.top_k);
  }
  if (experts.top_k > 2 && !experts.is_dropless)
    refuse("--topk {} needs --moe-dropless; DeepSpeed's routing takes 1 or 2", experts.top_k);
}

}  // namespace

// clang-format off

void ModelConfig::add_size_fields(FieldTable& table) {
  table.add("layers", layers).size(kMaxLayers)
      .flag("--num-layers", "The number of transformer blocks; in T5 and BART, of each stack.");
  table.add("hidden", hidden).size()
      .flag("--hidden-size", "The width of the residual stream.");
  table.add("heads", attention.heads.queries).size(kMaxHeads)
      .flag("--num-attention-heads", "The number of query heads.");
  table.add("key_value_heads", attention.heads.key_values).size(kMaxHeads)
      .flag("--num-key-value-heads", "Key/value heads for grouped-query attention (GQA). They must "
            "divide the query heads. Default: as many as those.");
  table.add("head_size", attention.heads.size).size()
      .flag("--kv-channels", "The size of a head. Default: the hidden size over the heads.");
  table.add("mlp_width", mlp.width).size()
      .flag("--ffn-hidden-size", "The width of the MLP. Default: 4 times the hidden size; with "
            "--swiglu or --geglu, 8/3 times, rounded down to a multiple of 64.");
  table.add("vocabulary", vocabulary.size).size().see("--vocab-size");
  table.add("vocabulary_multiple", vocabulary.multiple).size().changes()
      .flag("--make-vocab-size-divisible-by", "Pads the vocabulary for speed. Padding never "
            "changes a loss. Default: 128.");
}

void ModelConfig::add_position_fields(FieldTable& table) {
  table.add("max_positions", max_positions).size(kMaxPositions)
      .changes(positions == nn::Positions::kRelative ? Change::kFreely : Change::kNever)
      .flag("--max-position-embeddings", "The longest sequence that the model takes. Default: "
            "--seq-length.");
  table.add("positions", positions, {"learned", "rotary", "none", "relative"})
      .toggle("--use-rotary-position-embeddings", "rotary",
              "Rotary position embeddings (RoPE) in place of learned ones.");
  table.add("window", attention.mask.window).size(kMaxPositions).or_zero()
      .flag("--sliding-window", "Sliding-window attention, as in Mistral: a token sees only this "
            "many tokens, itself included.");

  RotarySettings& rotary = attention.rotary;
  RotaryScaling& scaling = rotary.scaling;
  const auto rope = [&](Field& field) -> Field& {
    return field.only_if(positions == nn::Positions::kRotary,
                         "without --use-rotary-position-embeddings");
  };
  rope(table.add("rotary_base", rotary.base)).above(0)
      .flag("--rotary-position-embeddings-theta", "The base of RoPE's frequencies. Default: 10000.");
  rope(table.add("rotary_fraction", rotary.fraction)).above(0).at_most(1)
      .flag("--rotary-percent", "The fraction of each head that RoPE rotates. Default: 1.");
  rope(table.add("rotary_angles", rotary.angles,
                 {"exact", "bf16", "fp16", "rounded-bf16", "rounded-fp16", "cosine"}))
      .changes(Change::kWithNote).stored_if(rotary.angles != RotaryAngles::kExact)
      .flag("--rotary-angles", "All but exact repeat the arithmetic of some version of "
            "Megatron-DeepSpeed. Default: that of the loaded model, or else exact.");
  const bool is_scaled = scaling.factor.has_value();
  rope(table.add("rotary_scaling_factor", scaling.factor)).above(0)
      .flag("--rope-scaling-factor", "The factor of --use-rope-scaling. Default: 8.");
  table.add("rotary_low_frequency_factor", scaling.low_frequency_factor).stored_if(is_scaled);
  table.add("rotary_high_frequency_factor", scaling.high_frequency_factor).stored_if(is_scaled);
  table.add("rotary_original_positions", scaling.original_positions).size(kMaxPositions)
      .stored_if(is_scaled);
}

void ModelConfig::add_block_fields(FieldTable& table) {
  table.add("norm", norm.kind, {"layernorm", "rmsnorm"})
      .flag("--normalization", "LayerNorm or RMSNorm. Default: layernorm.");
  table.add("norm_epsilon", norm.epsilon).above(0)
      .flag("--layernorm-epsilon", "The epsilon of either norm. Default: 1e-05.");
  table.add("normed_residual", has_normed_residual)
      .only_if(!is_post_norm, "where the norm follows the sum")
      .toggle("--apply-residual-connection-post-layernorm", true,
              "Adds each branch to its norm's output instead of to its input.");
  table.add("head_norms", attention.has_qk_norm)
      .toggle("--qk-layernorm", true, "QK norm: normalises each query and key head, as in Qwen3.");
  table.add("activation", mlp.activation,
            {"gelu_tanh", "gelu_erf", "squared_relu", "swiglu", "relu", "geglu"})
      .see("--no-bias-gelu-fusion")
      .toggle("--swiglu", "swiglu", "A gated MLP with SiLU.")
      .toggle("--geglu", "geglu", "A gated MLP with GELU, as in T5 1.1.")
      .toggle("--relu", "relu", "ReLU in place of GELU. It is the default of the original T5.")
      .toggle("--squared-relu", "squared_relu", "Squared ReLU in place of GELU.");
  table.add("biases", has_biases)
      .toggle("--disable-bias-linear", false, "No biases in attention and the MLP. As in Megatron, "
              "it also selects the exact GELU.");
  table.add("qkv_biases", attention.has_qkv_biases)
      .only_if(!has_biases, "without --disable-bias-linear")
      .toggle("--add-qkv-bias", true, "Keeps the biases of queries, keys and values, as in Qwen2.");
  table.add("tied", vocabulary.is_tied)
      .toggle("--untie-embeddings-and-output-weights", false,
              "Gives the output head its own matrix instead of the word embeddings.");
}

void ModelConfig::add_training_fields(FieldTable& table) {
  table.add("hidden_dropout", hidden_dropout).probability().changes()
      .flag("--hidden-dropout", "Dropout on the embeddings and on each residual branch. Default: "
            "0.1.");
  table.add("attention_dropout", attention.dropout).probability().changes()
      .flag("--attention-dropout", "Dropout on the attention probabilities. Default: 0.1.");
  table.add("start_deviation", init_std).at_least(0).changes()
      .flag("--init-method-std", "The standard deviation of the initial weights. Default: 0.02.");
  table.add("shrinks_with_depth", scales_init_by_depth).changes()
      .toggle("--no-adjust-init-range", false, "Initialises the output projections like the other "
              "matrices, as the original forms do, instead of dividing by sqrt(2 * layers).");
  table.add("padding_id", vocabulary.padding_id).changes();
}

void ModelConfig::add_expert_fields(FieldTable& table) {
  const auto moe = [&](const char* key, auto& member) -> Field& {
    return table.add(std::string("experts/") + key, member).stored_if(experts.any())
        .only_if(experts.any(), "without experts");
  };
  const auto deepspeed = [&](const char* key, auto& member) -> Field& {
    return moe(key, member).changes().stored_if(experts.any() && !experts.is_dropless)
        .only_if(!experts.is_dropless, "with dropless routing");
  };
  const auto capacity = [&](const char* key, auto& member) -> Field& {
    return deepspeed(key, member).only_if(experts.drops_tokens, "when no tokens are dropped");
  };
  table.add("experts/counts", experts.counts).see("--num-experts");
  moe("top_k", experts.top_k).size(kMaxExperts)
      .flag("--topk", "The number of experts that each token is routed to. Default: 1.");
  moe("dropless", experts.is_dropless)
      .toggle("--moe-dropless", true,
              "Mixtral's routing in place of DeepSpeed's: any --topk, no capacity and no noise.");
  moe("residual", experts.is_residual)
      .choice("--mlp-type", {{"standard", false}, {"residual", true}},
              "With residual, a dense MLP runs beside the experts. Default: standard.");
  moe("balance_weight", experts.balance_weight).at_least(0).changes()
      .flag("--moe-loss-coeff", "The weight of each layer's load-balancing loss. Default: 0.1.");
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

FieldTable ModelConfig::fields() {
  FieldTable table;
  add_size_fields(table);
  add_position_fields(table);
  add_block_fields(table);
  add_training_fields(table);
  add_expert_fields(table);
  return table;
}

void ModelConfig::check() const {
  for (const Field& field : const_fields()) {
    if (field.applies()) field.check();
  }
  const Heads& heads = attention.heads;
  if (constexpr int64_t kMaxWidth = 1 << 24; heads.query_width() > kMaxWidth)
    refuse("--kv-channels must be at most {}, not {}", kMaxWidth / heads.queries, heads.size);
  if (heads.queries % heads.key_values != 0) {
    refuse("--num-key-value-heads {} must divide --num-attention-heads {}; try {}",
           heads.key_values, heads.queries, nearest_divisor(heads.queries, heads.key_values));
  }
  const RotaryScaling& scaling = attention.rotary.scaling;
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor)
    refuse("RoPE scaling needs a high frequency factor above the low one");
  if (attention.mask.window != 0 && !packs_documents(task().objective))
    refuse("--sliding-window is for --model gpt alone");
  if (experts.any()) check_experts(experts, blocks());
}

int64_t ModelConfig::blocks() const {
  const std::vector<int64_t> stacks = depths();
  return std::reduce(stacks.begin(), stacks.end());
}

nn::TransformerLayerSettings ModelConfig::transformer_layer() const {
  using enum nn::NormPlacement;
  const nn::NormPlacement pre_norm = has_normed_residual ? kPreAndResidual : kPre;
  return {*this, is_post_norm ? kPost : pre_norm, attention, mlp, experts};
}

}  // namespace megalith

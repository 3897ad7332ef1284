#include "models/model_config.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/integers.h"
#include "models/lora.h"
#include "models/mup.h"

namespace megalith {
namespace {

constexpr int64_t kMaxLayers = 1 << 14;
constexpr int64_t kMaxHeads = 1 << 16;  // A dropout mask has 16 bits for the head.
constexpr int64_t kMaxPositions = 1 << 30;
constexpr double kMaxSoftmaxScale = 1e6;
constexpr double kMinLogitCap = 1e-3;
constexpr double kMaxLogitCap = 1e6;

void check_layer_list(const Field& field, int64_t layers) {
  if (field.flags.empty() || !field.flags.front().layer_mark) return;
  const std::vector<int64_t> indices = field.get();
  if (std::ranges::adjacent_find(indices, std::greater_equal()) != indices.end() ||
      (!indices.empty() && indices.back() >= layers))
    refuse("{} must list layers below {}, in order", field.key, layers);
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
  const bool can_grow = positions == nn::Positions::kRotary || positions == nn::Positions::kAlibi;
  table.add("max_positions", max_positions).size(kMaxPositions)
      .changes(positions == nn::Positions::kRelative ? Change::kFreely
               : can_grow ? Change::kWithNote : Change::kNever)
      .flag("--max-position-embeddings", "The longest sequence that the model takes. Default: "
            "--seq-length.");
  table.add("positions", positions, {"learned", "rotary", "none", "relative", "alibi"})
      .toggle("--use-rotary-position-embeddings", "rotary",
              "Rotary position embeddings (RoPE) in place of learned ones.")
      .toggle("--use-alibi-position-embeddings", "alibi", "ALiBi in place of learned positions, as "
              "in BLOOM: each head's attention scores fall linearly with the distance.");
  table.add("window", attention.mask.window).size(kMaxPositions).or_zero()
      .flag("--sliding-window", "Sliding-window attention, as in Mistral: a token sees only this "
            "many tokens, itself included.");
  table.add("full_attention_layers", attention.full_layers)
      .only_if(attention.mask.window > 0, "without --sliding-window")
      .layer_flag("--window-attn-skip-freq", 0, "Every N-th layer has full attention in place of "
                  "the window. Or a list such as [1,1,0]*4, in which 1 means a window.");
}

void ModelConfig::add_block_fields(FieldTable& table) {
  table.add("norm", norm.kind, {"layernorm", "rmsnorm"})
      .flag("--normalization", "LayerNorm or RMSNorm. Default: layernorm.");
  table.add("norm_epsilon", norm.epsilon).above(0)
      .flag("--layernorm-epsilon", "The epsilon of either norm. Default: 1e-05.");
  table.add("zero_centered_norms", norm.is_zero_centered).stored_if(norm.is_zero_centered)
      .toggle("--layernorm-zero-centered-gamma", true, "Stores each norm's weight as w in a gain "
              "of 1 + w, as Gemma does, which keeps more of its bits in bf16.");
  table.add("normed_residual", has_normed_residual)
      .only_if(!is_post_norm, "where the norm follows the sum")
      .toggle("--apply-residual-connection-post-layernorm", true,
              "Adds each branch to its norm's output instead of to its input.");
  table.add("head_norms", attention.has_qk_norm)
      .toggle("--qk-layernorm", true, "QK norm: normalises each query and key head, as in Qwen3.");
  table.add("qk_norm_spans_heads", attention.qk_norm_spans_heads)
      .only_if(attention.has_qk_norm, "without --qk-layernorm")
      .stored_if(attention.qk_norm_spans_heads)
      .toggle("--qk-layernorm-across-heads", true,
              "QK norm takes all the heads of a projection together, as in OLMo 2.");
  table.add("output_gate", attention.has_output_gate).stored_if(attention.has_output_gate)
      .toggle("--attention-output-gate", true, "Gated attention, as in Qwen3-Next: multiplies the "
              "heads' output by the sigmoid of a projection of the input.");
  table.add("activation", mlp.activation,
            {"gelu_tanh", "gelu_erf", "squared_relu", "swiglu", "relu", "geglu", "quick_geglu"})
      .see("--no-bias-gelu-fusion")
      .toggle("--swiglu", "swiglu", "A gated MLP with SiLU.")
      .toggle("--geglu", "geglu", "A gated MLP with GELU, as in T5 1.1.")
      .toggle("--relu", "relu", "ReLU in place of GELU. It is the default of the original T5.")
      .toggle("--squared-relu", "squared_relu", "Squared ReLU in place of GELU.")
      .toggle("--quick-geglu", "quick_geglu", "A gated MLP with x * sigmoid(1.702 x), as in "
              "gpt-oss.");
  const bool is_quick_geglu = mlp.activation == Activation::kQuickGeglu;
  table.add("glu_limit", mlp.clamp.limit).above(0).at_most(1e30)
      .only_if(is_quick_geglu, "without --quick-geglu")
      .flag("--activation-func-clamp-value", "Clamps the gate from above, and the linear half on "
            "both sides. Default: no limit.");
  table.add("glu_offset", mlp.clamp.offset).at_least(-1e30).at_most(1e30)
      .stored_if(mlp.clamp.offset != 0).only_if(is_quick_geglu, "without --quick-geglu")
      .flag("--glu-linear-offset", "Added to the linear half, after the clamp. Default: 0.");
  table.add("biases", has_biases)
      .toggle("--disable-bias-linear", false, "No biases in attention and the MLP. As in Megatron, "
              "it also selects the exact GELU.");
  table.add("qkv_biases", attention.has_qkv_biases)
      .only_if(!has_biases, "without --disable-bias-linear")
      .toggle("--add-qkv-bias", true, "Keeps the biases of queries, keys and values, as in Qwen2.");
  table.add("attention_output_bias", attention.has_output_bias)
      .only_if(!has_biases, "without --disable-bias-linear").stored_if(attention.has_output_bias)
      .toggle("--add-attention-output-bias", true, "Keeps the bias of attention's output projection.");
  table.add("tied", vocabulary.is_tied)
      .toggle("--untie-embeddings-and-output-weights", false,
              "Gives the output head its own matrix instead of the word embeddings.");
}

void ModelConfig::add_softmax_fields(FieldTable& table) {
  const auto cap = [&](const char* key, std::optional<double>& member) -> Field& {
    return table.add(key, member).at_least(kMinLogitCap).at_most(kMaxLogitCap)
        .stored_if(member.has_value());
  };
  table.add("softmax_scale", attention.softmax_scale).above(0).at_most(kMaxSoftmaxScale)
      .flag("--softmax-scale", "The factor on the attention scores. Default: 1 / sqrt(head size).");
  cap("attention_logit_cap", attention.logit_cap)
      .flag("--attn-logit-softcapping", "Soft-caps each attention score s to X tanh(s / X), as in "
            "Gemma 2.");
  cap("final_logit_cap", vocabulary.logit_cap)
      .flag("--final-logit-softcapping", "Soft-caps the output logits in the same way.");
  table.add("attention_sinks", attention.has_sinks).stored_if(attention.has_sinks)
      .choice("--softmax-type", {{"vanilla", false}, {"learnable", true}}, "With learnable, each "
              "head has an attention sink, as in gpt-oss: a learned logit that joins the "
              "denominator of its softmax. Default: vanilla.");
  table.add("z_loss_weight", vocabulary.z_loss_weight).at_least(0).changes()
      .stored_if(vocabulary.z_loss_weight > 0)
      .flag("--z-loss-coeff", "Adds this many times the mean squared log-sum-exp of the output "
            "logits to the loss, as in PaLM. It is logged as z_loss. Default: 0.");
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
  table.add("zero_output_init", has_zero_output_init).changes().stored_if(has_zero_output_init)
      .toggle("--zero-init-output-projections", true, "Starts the output projections of attention "
              "and the MLP at zero.");
  table.add("padding_id", vocabulary.padding_id).changes();
}

// clang-format on

FieldTable ModelConfig::fields() {
  FieldTable table;
  add_size_fields(table);
  add_position_fields(table);
  add_rotary_fields(table);
  add_block_fields(table);
  add_softmax_fields(table);
  add_training_fields(table);
  add_mup_fields(table, mup);
  add_expert_fields(table);
  add_lora_fields(table, lora);
  table.at("experts/bias_update_rate").only_if(!lora.is_on(), "with --lora-rank");
  table.add("imported_type", imported_type).changes().stored_if(!imported_type.empty());
  return table;
}

void ModelConfig::check() const {
  for (const Field& field : const_fields()) {
    if (field.applies()) field.check();
    check_layer_list(field, layers);
  }
  const Heads& heads = attention.heads;
  if (constexpr int64_t kMaxWidth = 1 << 24; heads.query_width() > kMaxWidth)
    refuse("--kv-channels must be at most {}, not {}", kMaxWidth / heads.queries, heads.size);
  if (heads.queries % heads.key_values != 0) {
    refuse("--num-key-value-heads {} must divide --num-attention-heads {}; try {}",
           heads.key_values, heads.queries, nearest_divisor(heads.queries, heads.key_values));
  }
  check_rotary();
  if (std::ssize(attention.full_layers) == layers)
    refuse("--window-attn-skip-freq leaves no layer for --sliding-window; leave both out");
  if (attention.mask.window != 0 && !packs_documents(task().objective))
    refuse("--sliding-window is for --model gpt alone");
  if (mup.is_on && !packs_documents(task().objective)) refuse("--use-mup is for --model gpt alone");
  if (experts.any()) check_experts();
}

std::vector<NamedWidth> ModelConfig::mlp_widths() const {
  std::vector<NamedWidth> widths = {{"--ffn-hidden-size", mlp.width}};
  if (!experts.any()) return widths;
  if (experts.width > 0) widths.push_back({"--moe-ffn-hidden-size", experts.width});
  if (experts.shared_width > 0)
    widths.push_back({"--moe-shared-expert-intermediate-size", experts.shared_width});
  return widths;
}

NamedWidth ModelConfig::narrowest_mlp() const {
  return std::ranges::min(mlp_widths(), {}, &NamedWidth::width);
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

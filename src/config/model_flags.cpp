#include "config/model_flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

void add_size_flags(Options& options, ModelFlags& flags) {
  options.choice<std::optional<Family>, Family>(
      "--model", flags.family,
      {{"gpt", Family::kGpt},
       {"bert", Family::kBert},
       {"t5", Family::kT5},
       {"bart", Family::kBart}},
      "The family; Llama is gpt with the flags below. Default: gpt.");
  options.toggle("--bert-no-binary-head", flags.no_sentence_head,
                 "No pooler, and no loss on pairs of sentences.");
  options.add("--num-layers", flags.layers, kPositive, "Transformer blocks.");
  options.add("--hidden-size", flags.hidden, kPositive, "The model's width.");
  options.add("--num-attention-heads", flags.heads, kPositive, "Query heads.");
  options.add("--num-key-value-heads", flags.key_value_heads, kPositive,
              "Key/value heads, which must divide the query heads. Default: as many.");
  options.add("--kv-channels", flags.head_size, kPositive,
              "The size of a head. Default: the width over the heads.");
  options.add("--ffn-hidden-size", flags.mlp_width, kPositive,
              "The MLP's width. Default: 4 times the model's; with --swiglu, 8/3 times, rounded "
              "down to a multiple of 64.");
  options.add("--make-vocab-size-divisible-by", flags.vocabulary_multiple, kPositive,
              "Pads the vocabulary for speed; padding never changes a loss. Default: 128.");
}

void add_position_flags(Options& options, ModelFlags& flags) {
  options.add("--max-position-embeddings", flags.max_positions, kPositive,
              "The longest sequence that the model takes. Default: --seq-length.");
  options.toggle("--use-rotary-position-embeddings", flags.rotary,
                 "Rotary positions in place of a learned table.");
  options.add("--rotary-position-embeddings-theta", flags.rotary_base, {},
              "The rotary base. Default: 10000.");
  options.add("--rotary-percent", flags.rotary_fraction, {},
              "The share of a head that turns. Default: 1.");
  options.toggle("--use-rope-scaling", flags.rotary_scaling, "Llama 3's rotary scaling.");
  options.add("--rope-scaling-factor", flags.rotary_scaling_factor, {}, "Its factor. Default: 8.");
  options.toggle("--no-position-embedding", flags.no_position_table, "No learned position table.");
}

void add_block_flags(Options& options, ModelFlags& flags) {
  options.choice<std::optional<NormKind>, NormKind>(
      "--normalization", flags.norm, {{"layernorm", NormKind::kLayer}, {"rmsnorm", NormKind::kRms}},
      "Default: layernorm.");
  options.add("--layernorm-epsilon", flags.norm_epsilon, {}, "For either norm. Default: 1e-05.");
  options.toggle("--swiglu", flags.swiglu, "A gated MLP with SiLU.");
  options.toggle("--squared-relu", flags.squared_relu, "Squared ReLU in place of GELU.");
  options.toggle("--no-bias-gelu-fusion", flags.unfused_gelu,
                 "As in Megatron, the exact GELU in place of the tanh form.");
  options.toggle(
      "--disable-bias-linear", flags.no_biases,
      "No biases in attention and the MLP. As in Megatron, it also selects the exact GELU.");
  options.toggle("--openai-gelu", flags.openai_gelu,
                 "The tanh form of GELU, despite those two flags.");
  options.toggle("--untie-embeddings-and-output-weights", flags.untied,
                 "Gives the head its own matrix.");
  options.add("--hidden-dropout", flags.hidden_dropout, {},
              "On the embeddings and each residual branch. Default: 0.1.");
  options.add("--attention-dropout", flags.attention_dropout, {},
              "On attention's probabilities. Default: 0.1.");
  options.add("--init-method-std", flags.start_deviation, kNotNegative,
              "The standard deviation of the initial weights. Default: 0.02.");
}

Activation activation_of(const ModelFlags& flags) {
  if (int{flags.swiglu} + int{flags.squared_relu} + int{flags.openai_gelu} > 1) {
    refuse("give only one of --swiglu, --squared-relu and --openai-gelu");
  }
  if (flags.swiglu) return Activation::kSwiglu;
  if (flags.squared_relu) return Activation::kSquaredRelu;
  const bool is_exact = !flags.openai_gelu && (flags.unfused_gelu || flags.no_biases);
  return is_exact ? Activation::kGeluErf : Activation::kGeluTanh;
}

RotarySettings rotary_of(const ModelFlags& flags) {
  RotarySettings rotary;
  rotary.base = flags.rotary_base.value_or(rotary.base);
  rotary.fraction = flags.rotary_fraction.value_or(rotary.fraction);
  if (flags.rotary_scaling) {
    rotary.scaling = {.factor = flags.rotary_scaling_factor.value_or(RotaryScaling().factor)};
  } else if (flags.rotary_scaling_factor) {
    refuse("--rope-scaling-factor needs --use-rope-scaling");
  }
  return rotary;
}

Heads heads_of(const ModelFlags& flags) {
  const int64_t hidden = *flags.hidden;
  const int64_t heads = *flags.heads;
  if (!flags.head_size && hidden % heads != 0) {
    refuse("--num-attention-heads {} must divide --hidden-size {}; try {}, or give --kv-channels",
           heads, hidden, nearest_divisor(hidden, heads));
  }
  return {heads, flags.key_value_heads.value_or(heads), flags.head_size.value_or(hidden / heads)};
}

/// What new and saved models have in common.
ModelSettings finish(const ModelFlags& flags, ModelSettings model) {
  if (task_of(flags, &model).family != Family::kGpt) refuse("--model: only gpt is built");
  model.hidden_dropout = flags.hidden_dropout.value_or(model.hidden_dropout);
  model.attention_dropout = flags.attention_dropout.value_or(model.attention_dropout);
  model.start_deviation = flags.start_deviation.value_or(model.start_deviation);
  model.vocabulary_multiple = flags.vocabulary_multiple.value_or(model.vocabulary_multiple);
  model.check();
  if (model.positions != Positions::kRotary &&
      (flags.rotary_base || flags.rotary_fraction || flags.rotary_scaling)) {
    note("no effect without --use-rotary-position-embeddings: the other rotary flags");
  }
  return model;
}

}  // namespace

void add_model_flags(Options& options, ModelFlags& flags) {
  options.section("Model (a loaded model gives its own architecture)");
  add_size_flags(options, flags);
  add_position_flags(options, flags);
  add_block_flags(options, flags);
}

ModelTask task_of(const ModelFlags& flags, const ModelSettings* saved) {
  const Family family = flags.family.value_or(saved != nullptr ? saved->family : Family::kGpt);
  const bool has_head = saved != nullptr ? saved->has_sentence_head : family == Family::kBert;
  return {family, has_head && !flags.no_sentence_head};
}

ModelSettings new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length) {
  ModelSettings model{.layers = required(flags.layers, "--num-layers"),
                      .hidden = required(flags.hidden, "--hidden-size"),
                      .vocabulary = vocabulary,
                      .max_positions = flags.max_positions.value_or(seq_length),
                      .norm = flags.norm.value_or(NormKind::kLayer),
                      .activation = activation_of(flags),
                      .has_biases = !flags.no_biases,
                      .is_tied = !flags.untied};
  required(flags.heads, "--num-attention-heads");
  model.heads = heads_of(flags);
  const int64_t gated_width = std::max<int64_t>(8 * model.hidden / 3 / 64, 1) * 64;
  model.mlp_width = flags.mlp_width.value_or(flags.swiglu ? gated_width : 4 * model.hidden);
  model.norm_epsilon = flags.norm_epsilon.value_or(model.norm_epsilon);
  if (flags.rotary) {
    model.positions = Positions::kRotary;
    model.rotary = rotary_of(flags);
  } else if (flags.no_position_table) {
    model.positions = Positions::kNone;
  }
  return finish(flags, model);
}

ModelSettings continued_model(const ModelFlags& flags, ModelSettings saved,
                              std::string_view source) {
  const auto same = [&](std::string_view flag, const auto& given, auto actual) {
    if (given && *given != actual)
      refuse("{} {} contradicts {}, which has {}", flag, *given, source, actual);
  };
  const auto agrees = [&](std::string_view flag, bool given, bool holds) {
    if (given && !holds) refuse("{} contradicts the model in {}; leave it out", flag, source);
  };
  const auto& scaling = saved.rotary.scaling;
  same("--num-layers", flags.layers, saved.layers);
  same("--hidden-size", flags.hidden, saved.hidden);
  same("--num-attention-heads", flags.heads, saved.heads.queries);
  same("--num-key-value-heads", flags.key_value_heads, saved.heads.key_values);
  same("--kv-channels", flags.head_size, saved.heads.size);
  same("--ffn-hidden-size", flags.mlp_width, saved.mlp_width);
  same("--max-position-embeddings", flags.max_positions, saved.max_positions);
  same("--layernorm-epsilon", flags.norm_epsilon, saved.norm_epsilon);
  agrees("--use-rotary-position-embeddings", flags.rotary, saved.positions == Positions::kRotary);
  agrees("--no-position-embedding", flags.no_position_table,
         saved.positions != Positions::kLearned);
  if (saved.positions == Positions::kRotary) {
    same("--rotary-position-embeddings-theta", flags.rotary_base, saved.rotary.base);
    same("--rotary-percent", flags.rotary_fraction, saved.rotary.fraction);
    agrees("--use-rope-scaling", flags.rotary_scaling, scaling.has_value());
    same("--rope-scaling-factor", flags.rotary_scaling_factor, scaling ? scaling->factor : 1);
  }
  agrees("--normalization", flags.norm.has_value(), flags.norm == saved.norm);
  agrees("--swiglu", flags.swiglu, saved.activation == Activation::kSwiglu);
  agrees("--squared-relu", flags.squared_relu, saved.activation == Activation::kSquaredRelu);
  agrees("--openai-gelu", flags.openai_gelu, saved.activation == Activation::kGeluTanh);
  agrees("--no-bias-gelu-fusion", flags.unfused_gelu && !flags.openai_gelu,
         saved.activation != Activation::kGeluTanh);
  agrees("--disable-bias-linear", flags.no_biases, !saved.has_biases);
  agrees("--untie-embeddings-and-output-weights", flags.untied, !saved.is_tied);
  return finish(flags, saved);
}

}  // namespace megalith

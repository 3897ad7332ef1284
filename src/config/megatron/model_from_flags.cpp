#include "config/megatron/model_from_flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"

namespace megalith {
namespace {

/// Megatron's GPT is the original one.
Form form_of(const ModelFlags& flags, Family family) {
  const Form form =
      flags.form.value_or(family == Family::kBart ? Form::kOriginal : Form::kMegatron);
  return family == Family::kGpt && form == Form::kOriginal ? Form::kMegatron : form;
}

/// What a family has in one of its forms where no flag says otherwise.
ModelSettings defaults_of(const ModelFlags& flags) {
  const auto [family, has_sentence_head] = task_of(flags, nullptr);
  ModelSettings model{
      .family = family, .form = form_of(flags, family), .has_sentence_head = has_sentence_head};
  if (has_sentence_head || model.is_original(Family::kBert)) model.token_types = 2;
  if (model.is_post_norm()) model.activation = Activation::kGeluErf;
  if (model.is_original(Family::kBert)) model.norm_epsilon = 1e-12;
  if (model.is_original(Family::kT5)) {
    model.positions = Positions::kRelative;
    model.norm = NormKind::kRms;
    model.norm_epsilon = 1e-6;
    model.activation = Activation::kRelu;
    model.has_biases = false;
    model.scales_output = !flags.untied;
  }
  model.shrinks_with_depth = model.form == Form::kMegatron;
  return model;
}

Activation activation_of(const ModelFlags& flags, Activation usual) {
  using enum Activation;
  std::optional<Activation> chosen;
  for (const auto& [given, kind] : {std::pair{flags.swiglu, kSwiglu},
                                    {flags.geglu, kGeglu},
                                    {flags.relu, kRelu},
                                    {flags.squared_relu, kSquaredRelu},
                                    {flags.openai_gelu, kGeluTanh}}) {
    if (given && chosen)
      refuse("give only one of --swiglu, --geglu, --relu, --squared-relu and --openai-gelu");
    if (given) chosen = kind;
  }
  const bool is_exact = usual == kGeluTanh && (flags.unfused_gelu || flags.no_biases);
  return chosen.value_or(is_exact ? kGeluErf : usual);
}

RotarySettings rotary_of(const ModelFlags& flags) {
  RotarySettings rotary;
  rotary.base = flags.rotary_base.value_or(rotary.base);
  rotary.fraction = flags.rotary_fraction.value_or(rotary.fraction);
  rotary.angles = flags.rotary_angles.value_or(rotary.angles);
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

void set_sizes(const ModelFlags& flags, ModelSettings& model) {
  if (flags.layers && flags.encoder_layers && flags.layers != flags.encoder_layers)
    refuse("--num-layers {} contradicts --encoder-num-layers {}; give one", *flags.layers,
           *flags.encoder_layers);
  model.layers = required(flags.layers ? flags.layers : flags.encoder_layers, "--num-layers");
  if (model.has_two_stacks()) model.decoder_layers = flags.decoder_layers.value_or(model.layers);
  model.hidden = required(flags.hidden, "--hidden-size");
  required(flags.heads, "--num-attention-heads");
  model.heads = heads_of(flags);
  const int64_t gated_width = std::max<int64_t>(8 * model.hidden / 3 / 64, 1) * 64;
  model.mlp_width =
      flags.mlp_width.value_or(flags.swiglu || flags.geglu ? gated_width : 4 * model.hidden);
}

void set_positions(const ModelFlags& flags, ModelSettings& model) {
  if (flags.rotary) {
    model.positions = Positions::kRotary;
    model.rotary = rotary_of(flags);
  } else if (flags.no_position_table && model.positions == Positions::kLearned) {
    model.positions = Positions::kNone;
  }
  if (model.positions == Positions::kRelative) {
    model.relative = {flags.relative_buckets.value_or(model.relative.buckets),
                      flags.relative_distance.value_or(model.relative.max_distance)};
  }
  model.window = flags.window.value_or(0);
}

void change_rotary_angles(const ModelFlags& flags, RotarySettings& saved, std::string_view source) {
  const RotaryAngles asked = flags.rotary_angles.value_or(saved.angles);
  if (asked == saved.angles) return;
  note("--rotary-angles {} changes the model in {}, which was trained with {}", name_of(asked),
       source, name_of(saved.angles));
  saved.angles = asked;
}

/// What new and saved models have in common.
ModelSettings finish(const ModelFlags& flags, ModelSettings model) {
  model.hidden_dropout = flags.hidden_dropout.value_or(model.hidden_dropout);
  model.attention_dropout = flags.attention_dropout.value_or(model.attention_dropout);
  model.start_deviation = flags.start_deviation.value_or(model.start_deviation);
  model.vocabulary_multiple = flags.vocabulary_multiple.value_or(model.vocabulary_multiple);
  if (flags.even_start) model.shrinks_with_depth = false;
  model.check();
  return model;
}

}  // namespace

ModelSettings new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length) {
  ModelSettings model = defaults_of(flags);
  set_sizes(flags, model);
  set_positions(flags, model);
  model.vocabulary = vocabulary;
  model.max_positions = flags.max_positions.value_or(seq_length);
  model.norm = flags.norm.value_or(model.norm);
  model.norm_epsilon = flags.norm_epsilon.value_or(model.norm_epsilon);
  model.activation = activation_of(flags, model.activation);
  model.has_biases = model.has_biases && !flags.no_biases;
  model.has_qkv_biases = flags.qkv_biases && !model.has_biases;
  model.has_head_norms = flags.head_norms;
  model.has_normed_residual = flags.normed_residual && !model.is_post_norm();
  model.is_tied = !flags.untied;
  model.experts = new_experts(flags.experts, model.blocks());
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
  if (flags.family && flags.family != saved.family)
    refuse("--model {} contradicts {}, which is {}", name_of(*flags.family), source,
           name_of(saved.family));
  agrees("--model-form", flags.form.has_value(), form_of(flags, saved.family) == saved.form);
  same("--num-layers", flags.layers, saved.layers);
  same("--encoder-num-layers", flags.encoder_layers, saved.layers);
  if (saved.has_two_stacks())
    same("--decoder-num-layers", flags.decoder_layers, saved.decoder_layers);
  same("--hidden-size", flags.hidden, saved.hidden);
  same("--num-attention-heads", flags.heads, saved.heads.queries);
  same("--num-key-value-heads", flags.key_value_heads, saved.heads.key_values);
  same("--kv-channels", flags.head_size, saved.heads.size);
  same("--ffn-hidden-size", flags.mlp_width, saved.mlp_width);
  if (saved.positions == Positions::kRelative) {
    saved.max_positions = flags.max_positions.value_or(saved.max_positions);
    same("--relative-attention-num-buckets", flags.relative_buckets, saved.relative.buckets);
    same("--relative-attention-max-distance", flags.relative_distance, saved.relative.max_distance);
  }
  same("--max-position-embeddings", flags.max_positions, saved.max_positions);
  same("--sliding-window", flags.window, saved.window);
  same("--layernorm-epsilon", flags.norm_epsilon, saved.norm_epsilon);
  agrees("--use-rotary-position-embeddings", flags.rotary, saved.positions == Positions::kRotary);
  agrees("--no-position-embedding", flags.no_position_table,
         saved.positions != Positions::kLearned);
  if (saved.positions == Positions::kRotary) {
    same("--rotary-position-embeddings-theta", flags.rotary_base, saved.rotary.base);
    same("--rotary-percent", flags.rotary_fraction, saved.rotary.fraction);
    agrees("--use-rope-scaling", flags.rotary_scaling, scaling.has_value());
    same("--rope-scaling-factor", flags.rotary_scaling_factor, scaling ? scaling->factor : 1);
    change_rotary_angles(flags, saved.rotary, source);
  }
  agrees("--normalization", flags.norm.has_value(), flags.norm == saved.norm);
  agrees("--swiglu", flags.swiglu, saved.activation == Activation::kSwiglu);
  agrees("--geglu", flags.geglu, saved.activation == Activation::kGeglu);
  agrees("--relu", flags.relu, saved.activation == Activation::kRelu);
  agrees("--squared-relu", flags.squared_relu, saved.activation == Activation::kSquaredRelu);
  agrees("--openai-gelu", flags.openai_gelu, saved.activation == Activation::kGeluTanh);
  agrees("--no-bias-gelu-fusion", flags.unfused_gelu && !flags.openai_gelu,
         saved.activation != Activation::kGeluTanh);
  agrees("--disable-bias-linear", flags.no_biases, !saved.has_biases);
  agrees("--untie-embeddings-and-output-weights", flags.untied, !saved.is_tied);
  agrees("--add-qkv-bias", flags.qkv_biases, saved.has_qkv_biases || saved.has_biases);
  agrees("--qk-layernorm", flags.head_norms, saved.has_head_norms);
  agrees("--apply-residual-connection-post-layernorm", flags.normed_residual,
         saved.has_normed_residual || saved.is_post_norm());
  saved.has_sentence_head = task_of(flags, &saved).has_sentence_head;
  saved.experts = continued_experts(flags.experts, saved.experts, source);
  return finish(flags, saved);
}

}  // namespace megalith

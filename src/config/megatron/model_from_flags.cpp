// From the model flags to a new model, or to the changes of a saved one.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/integers.h"
#include "config/megatron/model_flags.h"
#include "models/layer_pattern.h"
#include "models/registry.h"

namespace megalith {
namespace {

/// What a flag asks of its field; null if it was not given.
Json requested(const ModelFlags& flags, const FieldFlag& flag, const ModelConfig& model) {
  const ModelFlags::Typed& typed = flags.of_fields.at(flag.name);
  if (!typed.pattern.empty()) {
    const int64_t layers =
        model.layers > 0 ? model.layers : required(flags.encoder_layers, "--num-layers");
    return layers_in_pattern(flag.name, typed.pattern, layers, *flag.layer_mark);
  }
  if (typed.is_on) return to_json(flag.stores);
  if (typed.integer) return *typed.integer;
  return typed.number ? Json(*typed.number) : to_json(typed.choice);
}

bool is_on(const ModelFlags& flags, const char* flag) { return flags.of_fields.at(flag).is_on; }

/// Sets the fields whose flags were given, as far as `is_wanted` allows.
void apply_flags(const ModelFlags& flags, ModelConfig& model,
                 const std::function<bool(const Field&)>& is_wanted = nullptr) {
  for (const Field& field : model.fields()) {
    if (is_wanted && !is_wanted(field)) continue;
    const FieldFlag* earlier = nullptr;
    for (const FieldFlag& flag : field.flags) {
      const Json value = requested(flags, flag, model);
      if (value.is_null()) continue;
      if (earlier != nullptr) refuse("give only one of {} and {}", earlier->name, flag.name);
      field.set(value);
      if (field.applies()) field.check();
      earlier = &flag;
    }
  }
}

/// The rate of bias updates is left out, since it may be given for any model.
bool has_router_flag(const ModelFlags& flags) {
  const auto is_given = [](const auto& entry) {
    const auto& [name, typed] = entry;
    return name.starts_with("--moe-router-") && name != "--moe-router-bias-update-rate" &&
           (typed.is_on || typed.integer || typed.number || typed.choice != SettingValue());
  };
  return flags.experts.top_k || flags.experts.is_pre_softmax ||
         std::ranges::any_of(flags.of_fields, is_given);
}

ExpertDefaults expert_defaults(const ModelFlags& flags) {
  const bool has_topk = flags.of_fields.at("--topk").integer.has_value();
  if (!has_router_flag(flags)) {
    if (has_topk || flags.experts.megatron_lm_flag.empty()) return ExpertDefaults::kDeepSpeed;
    refuse(
        "{} is Megatron-LM's, whose experts have other defaults than Megatron-DeepSpeed's; give "
        "--moe-router-topk for the former, or --topk for the latter, or else --dialect",
        flags.experts.megatron_lm_flag);
  }
  if (!has_topk) return ExpertDefaults::kMegatronLm;
  if (flags.experts.top_k) refuse("give only one of --topk and --moe-router-topk");
  return ExpertDefaults::kDropless;
}

void derive_sizes(const ModelFlags& flags, ModelConfig& model) {
  Heads& heads = model.attention.heads;
  if (model.layers == 0) model.layers = flags.encoder_layers.value_or(0);
  Problems missing;
  if (model.layers == 0) missing.add("--num-layers is needed");
  if (model.hidden == 0) missing.add("--hidden-size is needed");
  if (heads.queries == 0) missing.add("--num-attention-heads is needed");
  missing.refuse_any();
  if (flags.encoder_layers.value_or(model.layers) != model.layers) {
    refuse("--num-layers {} contradicts --encoder-num-layers {}; give one", model.layers,
           *flags.encoder_layers);
  }
  if (const nn::LatentSettings& latent = model.attention.latent; heads.size == 0 && latent.is_used)
    heads.size = latent.key_size();
  if (heads.size == 0 && model.hidden % heads.queries != 0) {
    refuse("--num-attention-heads {} must divide --hidden-size {}; try {}, or give --kv-channels",
           heads.queries, model.hidden, nearest_divisor(model.hidden, heads.queries));
  }
  if (heads.size == 0) heads.size = model.hidden / heads.queries;
  if (heads.key_values == 0) heads.key_values = heads.queries;
  const int64_t gated_width = std::max<int64_t>(8 * model.hidden / 3 / 64, 1) * 64;
  if (model.mlp.width == 0) model.mlp.width = model.mlp.is_gated() ? gated_width : 4 * model.hidden;
}

/// Megatron uses the tanh approximation only where it fuses the bias into the GELU.
void derive_gelu(const ModelFlags& flags, ModelConfig& model) {
  Activation& activation = model.mlp.activation;
  if (activation == Activation::kGeluTanh && (flags.unfused_gelu || !model.has_biases))
    activation = Activation::kGeluErf;
  if (!flags.openai_gelu) return;
  FieldTable table = model.fields();
  for (const FieldFlag& other : table.at("activation").flags) {
    if (is_on(flags, other.name.c_str()))
      refuse("give only one of {} and --openai-gelu", other.name);
  }
  activation = Activation::kGeluTanh;
}

/// A flag without effect must leave no trace in the architecture.
void reset_fields_without_effect(ModelConfig& model) {
  const std::unique_ptr<ModelConfig> blank = create_model(model.family, model.form);
  FieldTable defaults = blank->fields();
  for (const Field& field : model.fields()) {
    if (!field.applies() && field.change != Change::kFreely)
      field.set(defaults.at(field.key).get());
  }
}

void check_field_agrees(const Field& field, const FieldFlag& flag, const Json& value,
                        std::string_view source) {
  if (value.is_null() || value == field.get() || !field.applies()) return;
  const auto text = [](const Json& json) {
    return json.is_null() ? "none" : to_text(setting_value_from(json));
  };
  if (field.change == Change::kWithNote) {
    note("{} {} changes the model in {}, which was trained with {}", flag.name, text(value), source,
         text(field.get()));
  } else if (field.change == Change::kNever) {
    if (flag.is_toggle() || !flag.choices.empty() || flag.layer_mark)
      refuse("{} contradicts the model in {}; leave it out", flag.name, source);
    refuse("{} {} contradicts {}, which has {}", flag.name, text(value), source, text(field.get()));
  }
}

void check_other_flags_agree(const ModelFlags& flags, const ModelConfig& saved,
                             std::string_view source) {
  const auto require = [&](std::string_view flag, bool is_given, bool holds) {
    if (is_given && !holds) refuse("{} contradicts the model in {}; leave it out", flag, source);
  };
  const bool has_tanh_gelu = saved.mlp.activation == Activation::kGeluTanh;
  require("--encoder-num-layers", flags.encoder_layers.has_value(),
          flags.encoder_layers == saved.layers);
  require("--openai-gelu", flags.openai_gelu, has_tanh_gelu);
  require("--no-bias-gelu-fusion", flags.unfused_gelu && !flags.openai_gelu, !has_tanh_gelu);
  check_expert_flags_agree(flags.experts, saved.experts, source);
}

}  // namespace

ModelTask task_of(const ModelFlags& flags, const ModelConfig* saved) {
  const bool continues =
      saved != nullptr && (flags.family.empty() || flags.family == saved->family);
  const auto model = continues ? clone(*saved) : create_model(flags.family, flags.form);
  apply_flags(flags, *model, [](const Field& field) { return field.change == Change::kFreely; });
  return model->task();
}

ModelConfigPtr new_model(const ModelFlags& flags, int64_t vocabulary, int64_t seq_length) {
  std::unique_ptr<ModelConfig> model = create_model(flags.family, flags.form);
  model->vocabulary.size = vocabulary;
  model->max_positions = seq_length;
  const ExpertDefaults defaults = expert_defaults(flags);
  set_expert_defaults(defaults, model->experts);
  apply_flags(flags, *model);
  derive_sizes(flags, *model);
  derive_positions(flags.positions, *model);
  derive_gelu(flags, *model);
  model->derive_defaults();
  derive_experts(flags.experts, defaults, model->blocks(), model->experts);
  reset_fields_without_effect(*model);
  check_position_flags(flags.positions, *model, "the model's other flags");
  model->check();
  return model;
}

ModelConfigPtr with_mup_flags(const ModelFlags& flags, const ModelConfig& described) {
  std::unique_ptr<ModelConfig> model = clone(described);
  if (is_on(flags, "--use-mup"))
    apply_flags(flags, *model, [](const Field& field) { return field.key.starts_with("mup/"); });
  return model;
}

ModelConfigPtr continued_model(const Options& options, const ModelFlags& flags,
                               const ModelConfig& saved, std::string_view source) {
  if (!flags.family.empty() && flags.family != saved.family)
    refuse("--model {} contradicts {}, which is {}", flags.family, source, saved.family);
  if (!flags.form.empty() && create_model(saved.family, flags.form)->form != saved.form)
    refuse("--model-form contradicts the model in {}; leave it out", source);
  std::unique_ptr<ModelConfig> model = clone(saved);
  for (const Field& field : model->fields()) {
    for (const FieldFlag& flag : field.flags) {
      check_field_agrees(field, flag, requested(flags, flag, saved), source);
      // A saved model keeps what a toggle changed, unless --no-FLAG takes that back.
      if (options.is_turned_off(flag.name)) field.set(!std::get<bool>(flag.stores));
    }
  }
  check_other_flags_agree(flags, saved, source);
  const auto may_change = [](const Field& field) {
    return field.change == Change::kFreely ||
           (field.change == Change::kWithNote && field.applies());
  };
  apply_flags(flags, *model, may_change);
  if (YarnScaling& yarn = model->attention.rotary.yarn;
      yarn.factor && !saved.attention.rotary.yarn.factor) {
    yarn.original_positions = saved.max_positions;
    apply_flags(flags, *model, may_change);  // YaRN's other flags apply only now.
  }
  check_position_flags(flags.positions, *model, fmt::format("the model in {}", source));
  model->check();
  return model;
}

}  // namespace megalith

// Declaring the model flags, and reporting on them.
#include "config/megatron/model_flags.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/layer_pattern.h"
#include "models/registry.h"

namespace megalith {
namespace {

void add_field_flag(Options& options, const Field& field, const FieldFlag& flag,
                    ModelFlags::Typed& typed) {
  // The model checks the exact limits later, and only of the fields that have an effect.
  Range range = field.excludes_min ? Range() : Range{.least = std::min(field.min, 1.0)};
  if (field.holds<int64_t>()) range.most = std::min(field.max, kSize.most);
  if (flag.is_toggle()) return options.toggle(flag.name, typed.is_on, flag.help);
  if (flag.layer_mark) return options.add(flag.name, typed.pattern, flag.help);
  if (!flag.choices.empty())
    return options.choice(flag.name, typed.choice, flag.choices, flag.help);
  if (field.holds<int64_t>()) return options.add(flag.name, typed.integer, range, flag.help);
  options.add(flag.name, typed.number, range, flag.help);
}

bool is_expert_field(const Field& field) { return field.key.starts_with("experts/"); }

/// Those of all models, each once.
void add_field_flags(Options& options, ModelFlags& flags,
                     const std::function<bool(const Field&)>& is_wanted) {
  for (const ModelDefinition& definition : model_definitions()) {
    const std::unique_ptr<ModelConfig> model = definition.create(definition.forms.front());
    for (const Field& field : model->fields()) {
      if (!is_wanted(field)) continue;
      for (const FieldFlag& flag : field.flags) {
        if (!options.has(flag.name))
          add_field_flag(options, field, flag, flags.of_fields[flag.name]);
      }
    }
  }
}

void add_registry_flags(Options& options, ModelFlags& flags) {
  using Choices = std::vector<std::pair<std::string, std::string>>;
  const auto add_once = [](Choices& choices, std::string_view word) {
    if (std::ranges::count(choices, word, &Choices::value_type::first) == 0)
      choices.emplace_back(word, word);
  };
  Choices families;
  Choices forms;
  for (const ModelDefinition& definition : model_definitions()) {
    add_once(families, definition.family);
    for (const std::string_view form : definition.forms) add_once(forms, form);
  }
  options.choice(
      "--model", flags.family, families,
      "The model family, which decides the samples and the loss. Llama is gpt with the flags "
      "below. Default: gpt.");
  options.choice(
      "--model-form", flags.form, forms,
      "The variant of the architecture. megatron builds every family from GPT-2's "
      "blocks, and original follows the papers and Hugging Face. Any other form is named "
      "after its model. Default: megatron, but original for bart.");
}

void add_flags_without_effect(Options& options) {
  options.no_effect("--deepspeed_transformer_kernel", Arity::kNone,
                    "the kernels are always fused.");
  for (const char* flag : {"--gelu_checkpoint", "--attention_dropout_checkpoint"})
    options.no_effect(flag, Arity::kNone, "that value is always recomputed, and never kept.");
  options.no_effect("--normalize_invertible", Arity::kNone,
                    "a norm keeps its input; see --recompute-granularity.");
  options.no_effect("--stochastic_mode", Arity::kNone,
                    "runs repeat bit for bit; see --fast-attention.");
  options.no_effect(
      "--apply-layernorm-1p", Arity::kNone,
      "it only changes how norm weights are stored; see --layernorm-zero-centered-gamma.");
  options.no_effect("--pipeline-model-parallel-split-rank", Arity::kOne,
                    "the blocks of both stacks are split evenly among the stages.");
}

bool has_flag(const FieldTable& table, std::string_view name) {
  return std::ranges::any_of(table, [&](const Field& field) {
    return std::ranges::count(field.flags, name, &FieldFlag::name) > 0;
  });
}

/// For a flag that this model's table lacks.
std::string without_its_models(std::string_view flag) {
  std::vector<std::string> owners;
  for (const ModelDefinition& other : model_definitions()) {
    if (!has_flag(other.create(other.forms.front())->fields(), flag)) continue;
    const bool is_other_form = create_model(other.family)->form != other.forms.front();
    owners.push_back(is_other_form ? fmt::format("--model-form {}", other.forms.front())
                                   : fmt::format("--model {}", other.family));
  }
  return fmt::format("without {}", fmt::join(owners, " or "));
}

/// What the flag would have to be for the field to have its value.
SettingValue flag_value(const Field& field, const FieldFlag& flag, int64_t layers) {
  const Json value = field.get();
  if (flag.layer_mark)
    return value.empty() ? SettingValue() : layer_pattern_of(value, layers, *flag.layer_mark);
  if (flag.is_toggle()) return to_json(flag.stores) == value;
  for (const auto& [word, stored] : flag.choices) {
    if (to_json(stored) == value) return word;
  }
  return field.may_be_zero && value == 0 ? SettingValue() : setting_value_from(value);
}

}  // namespace

void add_model_flags(Options& options, ModelFlags& flags) {
  options.section("Model (a loaded model gives its own architecture)", OnResume::kChecked);
  add_registry_flags(options, flags);
  add_field_flags(options, flags, std::not_fn(is_expert_field));
  options.add("--encoder-num-layers", flags.encoder_layers, kPositive, "The same as --num-layers.");
  add_position_flags(options, flags.positions);
  options.toggle("--no-bias-gelu-fusion", flags.unfused_gelu,
                 "As in Megatron, the exact GELU in place of its tanh approximation.");
  options.toggle(
      "--openai-gelu", flags.openai_gelu,
      "The tanh approximation of GELU, even with --no-bias-gelu-fusion or --disable-bias-linear.");
  add_flags_without_effect(options);

  options.section("Mixture of experts (MoE)", OnResume::kChecked);
  add_expert_flags(options, flags.experts);
  add_field_flags(options, flags, is_expert_field);
  allow_lists_of_balance_losses(options, flags.experts);
  options.on_resume(OnResume::kInherited,
                    {"--disable-moe-token-dropping", "--disable-moe-top2-2nd-expert-sampling"});
}

void report_ignored_model_flags(const Options& options, const ModelFlags& flags,
                                const ModelConfig& model) {
  std::map<std::string, std::vector<std::string_view>> by_reason;
  FieldTable table = model.const_fields();
  const auto add_if_ignored = [&](const Field& field, std::string_view flag) {
    if (!field.applies()) by_reason[field.no_effect_reason].push_back(flag);
  };
  for (const Field& field : table) {
    for (const FieldFlag& flag : field.flags) add_if_ignored(field, flag.name);
  }
  add_if_ignored(table.at("rotary_scaling_factor"), "--use-rope-scaling");
  add_if_ignored(table.at("rotary_base"), "--rope-type");
  for (const char* flag : {"--expert-interval", "--moe-layer-freq", "--moe-router-topk"})
    add_if_ignored(table.at("experts/top_k"), flag);
  add_if_ignored(table.at("experts/normalised"), "--moe-router-pre-softmax");
  if (model.experts.router.score == ScoreFunction::kSigmoid)
    by_reason["with sigmoid scores"].emplace_back("--moe-router-pre-softmax");
  for (const auto& [flag, typed] : flags.of_fields) {
    if (options.given(flag) && !has_flag(table, flag))
      by_reason[without_its_models(flag)].push_back(flag);
  }
  if (flags.form != model.form)
    by_reason["with --model " + model.family].emplace_back("--model-form");
  for (const auto& [reason, names] : by_reason) options.report_ignored(names, reason);
}

std::vector<Setting> model_settings(const ModelConfig& model) {
  std::vector<Setting> settings = {{"--model", model.family, kDefaultSource},
                                   {"--model-form", model.form, kDefaultSource},
                                   {"--vocab-size", model.vocabulary.size, kDerivedSource}};
  const std::unique_ptr<ModelConfig> blank = create_model(model.family, model.form);
  FieldTable defaults = blank->fields();
  for (const Field& field : model.const_fields()) {
    if (!field.applies()) continue;
    const bool is_default = field.get() == defaults.at(field.key).get();
    for (const FieldFlag& flag : field.flags) {
      // A training toggle that is the form's default must not be recorded as given.
      if (flag.is_toggle() && is_default && field.change == Change::kFreely) continue;
      const SettingValue value = flag_value(field, flag, model.layers);
      if (value != SettingValue())
        settings.push_back({flag.name, value, is_default ? kDefaultSource : kDerivedSource});
    }
  }
  if (model.positions == nn::Positions::kNone)
    settings.push_back({"--no-position-embedding", true, kDefaultSource});
  if (model.attention.rotary.llama3.factor)
    settings.push_back({"--use-rope-scaling", true, kDefaultSource});
  if (!model.experts.normalises && model.experts.router.score == ScoreFunction::kSoftmax)
    settings.push_back({"--moe-router-pre-softmax", true, kDefaultSource});
  return settings;
}

}  // namespace megalith

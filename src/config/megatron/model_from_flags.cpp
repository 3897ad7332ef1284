// From the model flags to a new model, or to the changes of a saved one.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/integers.h"
#include "config/megatron/model_flags.h"
#include "models/registry.h"

namespace megalith {
namespace {

constexpr int64_t kUsualExpertInterval = 2;
constexpr double kUsualRopeScaling = 8;

/// What a flag asks of its field; null if it was not given.
Json requested(const ModelFlags& flags, const FieldFlag& flag) {
  const ModelFlags::Typed& typed = flags.of_fields.at(flag.name);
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
      const Json value = requested(flags, flag);
      if (value.is_null()) continue;
      if (earlier != nullptr) refuse("give only one of {} and {}", earlier->name, flag.name);
      field.set(value);
      if (field.applies()) field.check();
      earlier = &flag;
    }
  }
}

/// For each block; or none if no block has experts.
std::vector<int64_t> expert_counts(const ModelFlags& flags, int64_t interval, int64_t blocks) {
  std::vector<int64_t> listed;
  listed.reserve(flags.expert_counts.size());
  for (const std::string& word : flags.expert_counts)
    listed.push_back(parse_number<int64_t>("--num-experts", word, kPositive));
  if (std::ranges::count(listed, 1) == std::ssize(listed)) return {};
  if (interval > blocks) {
    refuse("--expert-interval {} leaves none of {} layers for --num-experts; try {}", interval,
           blocks, blocks);
  }
  const int64_t sparse = blocks / interval;
  if (listed.size() == 1) listed.resize(sparse, listed.front());
  if (std::ssize(listed) != sparse) {
    refuse(
        "--num-experts has {} counts, but --expert-interval {} gives {} of {} layers experts; give "
        "one count, or {}",
        listed.size(), interval, sparse, blocks, sparse);
  }
  std::vector<int64_t> counts(blocks, 1);
  for (int64_t i = 0; i < sparse; ++i) counts[(i + 1) * interval - 1] = listed[i];
  return counts;
}

/// Whether the flags could have placed a saved model's experts. One that is left out may have had
/// any value.
bool could_place_experts(const ModelFlags& flags, const std::vector<int64_t>& saved) {
  const int64_t blocks = std::ssize(saved);
  const int64_t listed = std::ssize(flags.expert_counts);
  if (blocks == 0) return expert_counts(flags, 1, listed).empty();
  const auto fits = [&](int64_t interval) {
    if (listed > 1 && listed != blocks / interval) return false;
    if (listed > 0) return expert_counts(flags, interval, blocks) == saved;
    for (int64_t block = 0; block < blocks; ++block) {
      if (saved[block] > 1 && (block + 1) % interval != 0) return false;
    }
    return true;
  };
  for (int64_t interval = 1; interval <= blocks; ++interval) {
    if (flags.expert_interval.value_or(interval) == interval && fits(interval)) return true;
  }
  return false;
}

void derive_sizes(const ModelFlags& flags, ModelConfig& model) {
  if (model.layers == 0) model.layers = required(flags.encoder_layers, "--num-layers");
  if (flags.encoder_layers.value_or(model.layers) != model.layers) {
    refuse("--num-layers {} contradicts --encoder-num-layers {}; give one", model.layers,
           *flags.encoder_layers);
  }
  Heads& heads = model.attention.heads;
  if (model.hidden == 0) refuse("--hidden-size is needed");
  if (heads.queries == 0) refuse("--num-attention-heads is needed");
  if (heads.size == 0 && model.hidden % heads.queries != 0) {
    refuse("--num-attention-heads {} must divide --hidden-size {}; try {}, or give --kv-channels",
           heads.queries, model.hidden, nearest_divisor(model.hidden, heads.queries));
  }
  if (heads.size == 0) heads.size = model.hidden / heads.queries;
  if (heads.key_values == 0) heads.key_values = heads.queries;
  const int64_t gated_width = std::max<int64_t>(8 * model.hidden / 3 / 64, 1) * 64;
  if (model.mlp.width == 0) model.mlp.width = model.mlp.is_gated() ? gated_width : 4 * model.hidden;
}

void derive_positions(const ModelFlags& flags, ModelConfig& model) {
  if (flags.no_position_embedding && model.positions == nn::Positions::kLearned)
    model.positions = nn::Positions::kNone;
  if (model.positions != nn::Positions::kRotary) return;
  std::optional<double>& factor = model.attention.rotary.scaling.factor;
  if (factor && !flags.rope_scaling) refuse("--rope-scaling-factor needs --use-rope-scaling");
  if (flags.rope_scaling && !factor) factor = kUsualRopeScaling;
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
    if (flag.is_toggle() || !flag.choices.empty())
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
  require("--no-position-embedding", flags.no_position_embedding,
          saved.positions != nn::Positions::kLearned);
  require("--use-rope-scaling", flags.rope_scaling && saved.positions == nn::Positions::kRotary,
          saved.attention.rotary.scaling.factor.has_value());
  require("--openai-gelu", flags.openai_gelu, has_tanh_gelu);
  require("--no-bias-gelu-fusion", flags.unfused_gelu && !flags.openai_gelu, !has_tanh_gelu);
  if (could_place_experts(flags, saved.experts.counts)) return;
  if (!saved.experts.any())
    refuse("--num-experts contradicts {}, which has no experts; leave it out", source);
  refuse(
      "--num-experts and --expert-interval contradict {}, whose layers have {} experts; leave "
      "them out",
      source, fmt::join(saved.experts.counts, " "));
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
  apply_flags(flags, *model);
  derive_sizes(flags, *model);
  derive_positions(flags, *model);
  derive_gelu(flags, *model);
  model->derive_defaults();
  model->experts.counts =
      expert_counts(flags, flags.expert_interval.value_or(kUsualExpertInterval), model->blocks());
  reset_fields_without_effect(*model);
  model->check();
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
      check_field_agrees(field, flag, requested(flags, flag), source);
      // A saved model keeps what a toggle changed, unless --no-FLAG takes that back.
      if (options.is_turned_off(flag.name)) field.set(!std::get<bool>(flag.stores));
    }
  }
  check_other_flags_agree(flags, saved, source);
  apply_flags(flags, *model, [](const Field& field) {
    return field.change == Change::kFreely ||
           (field.change == Change::kWithNote && field.applies());
  });
  model->check();
  return model;
}

}  // namespace megalith

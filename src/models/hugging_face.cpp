#include "models/hugging_face.h"

#include <fmt/ranges.h>

#include <numeric>

#include "models/registry.h"

namespace megalith {
namespace {

struct KnownType : HuggingFaceType {
  std::string_view family;
};

const std::vector<KnownType>& known_types() {
  static const std::vector<KnownType> all = [] {
    std::vector<KnownType> types;
    for (const ModelDefinition& definition : model_definitions()) {
      for (HuggingFaceType& type : definition.hugging_face_types()) {
        if (type.form.empty()) type.form = definition.forms.front();
        types.push_back({std::move(type), definition.family});
      }
    }
    return types;
  }();
  return all;
}

const KnownType& export_type(const ModelConfig& model) {
  const auto found = std::ranges::find(known_types(), model.hugging_face_type(), &KnownType::name);
  expect(found != known_types().end(), "a model is exported as a registered type");
  return *found;
}

const KnownType& type_of(const ConfigFields& config) {
  std::vector<std::string_view> names;
  for (const KnownType& type : known_types()) {
    if (type.name == config.word("model_type", "")) return type;
    names.push_back(type.name);
  }
  config.unsupported("model_type", fmt::format("one of {}", fmt::join(names, ", ")));
}

Json read_key(const ConfigFields& config, const ConfigKey& row, const Field& field) {
  if (field.holds<double>()) return config.number(row.key, row.fallback);
  if (!field.holds<int64_t>()) return config.flag(row.key, row.fallback);
  const int64_t size = config.size(row.key, row.fallback);
  return row.alias != nullptr ? config.size(row.alias, size) : size;
}

std::unique_ptr<ModelConfig> model_of_config(const Json& json) {
  const ConfigFields config(json);
  if (config.has("quantization_config"))
    refuse("it has a quantization_config; use the model's unquantized weights");
  const KnownType& type = type_of(config);
  std::unique_ptr<ModelConfig> model = create_model(type.family, type.form);
  FieldTable table = model->fields();
  for (const ConfigKey& row : type.keys) {
    const Field& field = table.at(row.field);
    field.set(read_key(config, row, field));
  }
  type.read(config, *model);
  config.read_common_keys(has_source(model->task().objective));
  config.refuse_unknown_keys(type.name);
  model->check();
  return model;
}

Json read_config_file(const Path& folder) {
  const Path path = folder / kModelConfigFile;
  return parse_json(read_settings_file(path), path.string());
}

/// Gives `ours` the parameters that only `theirs` has, which an export fills with zeros.
void add_zero_parameters(ModelConfig& ours, const ModelConfig& theirs) {
  if (theirs.has_biases) ours.has_biases = true;
  if (theirs.attention.has_qkv_biases) ours.attention.has_qkv_biases = true;
  if (ours.positions == nn::Positions::kNone && theirs.positions == nn::Positions::kLearned)
    ours.positions = theirs.positions;
}

/// The experts' width has two spellings, and the dense MLP's may be unused.
void spell_widths_alike(ModelConfig& ours, const ModelConfig& theirs) {
  nn::MoeSettings& experts = ours.experts;
  if (!experts.any()) return;
  experts.width = experts.width_beside(ours.mlp);
  if (experts.sparse_counts() == experts.counts) ours.mlp.width = theirs.mlp.width;
  if (theirs.experts.width == 0 && experts.width == theirs.mlp.width) experts.width = 0;
}

/// A field's value as it would be typed after `flag`.
std::string flag_text(const FieldFlag& flag, const Json& value) {
  for (const auto& [word, stored] : flag.choices) {
    if (to_json(stored) == value) return word;
  }
  return fmt::format("{:.40}", to_json_line(value));
}

/// Continues "it would be a llama, which".
std::string describe_difference(const Field& field, const Json& theirs) {
  const Json ours = field.get();
  for (const FieldFlag& flag : field.flags) {
    if (flag.is_toggle() && to_json(flag.stores) == theirs) return "needs " + flag.name;
  }
  for (const FieldFlag& flag : field.flags) {
    const bool is_absent = theirs.is_null() || (field.may_be_zero && theirs == 0);
    if (flag.is_toggle() ? to_json(flag.stores) == ours : is_absent) return "has no " + flag.name;
    if (flag.is_toggle()) continue;
    return fmt::format(
        "needs {} {}, not {}{}", flag.name, flag_text(flag, theirs), flag_text(flag, ours),
        field.change == Change::kWithNote ? " (train on, or convert again, with that)" : "");
  }
  return fmt::format("needs {} {}, not {}{}", field.key, flag_text({}, theirs), flag_text({}, ours),
                     field.other_flag.empty() ? "" : " (see " + field.other_flag + ")");
}

/// Where a model computes something else than the one that its config describes. Any field that
/// the type does not carry shows up here, so a new one is never dropped from an export unnoticed.
std::vector<std::string> differences(const ModelConfig& model, const ModelConfig& theirs) {
  const std::unique_ptr<ModelConfig> ours = clone(model);
  add_zero_parameters(*ours, theirs);
  spell_widths_alike(*ours, theirs);
  FieldTable their_fields = theirs.const_fields();
  std::vector<std::string> found;
  for (const Field& field : ours->fields()) {
    const Field& other = their_fields.at(field.key);
    if (field.change == Change::kFreely || !field.applies() || !other.applies()) continue;
    if (field.get() != other.get()) found.push_back(describe_difference(field, other.get()));
  }
  return found;
}

std::string_view torch_name(DType type) {
  if (type == DType::kBF16) return "bfloat16";
  return type == DType::kF16 ? "float16" : "float32";
}

/// A wrong config could ask for more tensors than memory can list.
void check_tensor_count(const Path& folder, const ModelConfig& model, int64_t tensors) {
  const std::vector<int64_t> experts = model.experts.sparse_counts();
  const int64_t parts = std::reduce(experts.begin(), experts.end(), model.blocks());
  if (parts <= tensors) return;
  refuse("{} has {} tensors, too few for the {} blocks and experts of its {}", folder.string(),
         tensors, parts, kModelConfigFile);
}

RotaryScaling read_llama3_scaling(const ConfigFields& config, const ConfigFields& rope,
                                  int64_t max_positions) {
  for (const char* key : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (!rope.has(key)) refuse("the rope_type llama3 needs {}", key);
  }
  const char* original = "original_max_position_embeddings";
  return {.factor = rope.number("factor", 0.0),
          .low_frequency_factor = rope.number("low_freq_factor", 0.0),
          .high_frequency_factor = rope.number("high_freq_factor", 0.0),
          .original_positions = config.size(original, rope.size(original, max_positions))};
}

}  // namespace

void split_into_heads(ModelConfig& model, const char* heads_key, const char* width_key) {
  const int64_t heads = model.attention.heads.queries;
  if (model.hidden % heads != 0)
    refuse("{} {} must divide {} {}", heads_key, heads, width_key, model.hidden);
  model.attention.heads = {heads, heads, model.hidden / heads};
}

RotarySettings read_rotary(const ConfigFields& config, int64_t max_positions,
                           RotarySettings usual) {
  config.harmless({"rope_parameters", "original_max_position_embeddings"});  // Unless read below.
  const char* key = config.object("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const Json parameters = config.object(key);
  const ConfigFields rope(parameters);
  config.only("rope_interleaved", false);
  config.only("use_mrope", false);
  RotarySettings rotary{.base = rope.number("rope_theta", usual.base),
                        .fraction = rope.number("partial_rotary_factor", usual.fraction)};
  config.only("partial_rotary_factor", rotary.fraction);
  const auto type = rope.word("rope_type", rope.word("type", "default"));
  if (type != "default" && type != "llama3")
    refuse("the rope_type is {}, and only default or llama3 is supported", type);
  if (type == "llama3") rotary.scaling = read_llama3_scaling(config, rope, max_positions);
  rope.refuse_unknown_keys(key);
  return rotary;
}

Json write_rotary(const RotarySettings& rotary) {
  const RotaryScaling& scaling = rotary.scaling;
  if (!scaling.factor) return Json::object();
  return {{"rope_scaling",
           {{"rope_type", "llama3"},
            {"factor", *scaling.factor},
            {"low_freq_factor", scaling.low_frequency_factor},
            {"high_freq_factor", scaling.high_frequency_factor},
            {"original_max_position_embeddings", scaling.original_positions}}}};
}

std::unique_ptr<ModelConfig> read_model_config(const Path& folder) {
  const Json json = read_config_file(folder);
  try {
    return model_of_config(json);
  } catch (const InputError& error) {
    refuse("{}: {}", (folder / kModelConfigFile).string(), error.what());
  }
}

void check_dropout_is_supported(const Path& folder) {
  const Json json = read_config_file(folder);
  const ConfigFields config(json);
  const auto describe = type_of(config).unsupported_dropout;
  if (const std::string problem = describe != nullptr ? describe(config) : ""; !problem.empty()) {
    refuse("{}: {}; give --hidden-dropout to train with our dropout in place of the config's",
           (folder / kModelConfigFile).string(), problem);
  }
}

ImportedModel import_model(const Path& folder) {
  std::unique_ptr<ModelConfig> model = read_model_config(folder);
  WeightFiles files = open_weight_files(folder);
  const KnownType& type = type_of(ConfigFields(read_config_file(folder)));
  if (type.read_tensor_list != nullptr) type.read_tensor_list(files, *model);
  check_tensor_count(folder, *model, std::ssize(files));
  std::vector<MappedTensor> tensors;
  type.map({*model, tensors});
  return {std::move(model), import_tensors(folder, std::move(files), tensors, type.body_prefix)};
}

Json make_model_config(const ModelConfig& model, const SpecialTokenIds& marks, DType type) try {
  const KnownType& theirs = export_type(model);
  if (model.form != theirs.form)
    refuse("a {} does not have this form; it needs --model-form {}", theirs.name, theirs.form);
  Json config = {{"model_type", theirs.name}, {"architectures", {theirs.architecture}}};
  FieldTable table = model.const_fields();
  for (const ConfigKey& row : theirs.keys) config[row.key] = table.at(row.field).get();
  config.update(theirs.write(model));
  if (has_source(model.task().objective)) config["is_encoder_decoder"] = true;
  config["dtype"] = config["torch_dtype"] = torch_name(type);
  set_special_ids(config, marks);
  // Here the id also stops its embedding's gradient, which generation's padding must not do.
  const std::optional<int64_t> padding = model.vocabulary.padding_id;
  if (padding || model.positions == nn::Positions::kRotary)
    config["pad_token_id"] = padding ? Json(*padding) : Json();
  config.erase("forced_bos_token_id");  // transformers 5 takes it from the other file alone.
  if (const auto found = differences(model, *model_of_config(config)); !found.empty())
    refuse("it would be a {}, which {}", theirs.name, fmt::join(found, ", and "));
  return config;
} catch (const InputError& error) {
  refuse("Hugging Face cannot express this model: {}", error.what());
}

std::vector<MappedTensor> map_tensors(const ModelConfig& model) {
  std::vector<MappedTensor> tensors;
  export_type(model).map({model, tensors});
  return tensors;
}

}  // namespace megalith

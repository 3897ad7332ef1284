#include "models/hugging_face.h"

#include <fmt/ranges.h>

#include <numeric>

#include "models/differences.h"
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

/// If no type has the model's form, the first of its family is the one to name in the refusal.
const KnownType& export_type(const ModelConfig& model) {
  const KnownType* chosen = nullptr;
  for (const KnownType& type : known_types()) {
    if (type.family != model.family) continue;
    if (chosen == nullptr) chosen = &type;
    if (type.form != model.form) continue;
    if (type.name == model.imported_type) return type;
    if (chosen->form != model.form || (type.suits != nullptr && type.suits(model))) chosen = &type;
  }
  expect(chosen != nullptr, "every family has a Hugging Face type");
  return *chosen;
}

std::vector<MappedTensor> map_as(const KnownType& type, const ModelConfig& model) {
  std::vector<MappedTensor> tensors;
  type.map({.model = model,
            .tensors = tensors,
            .has_zero_centered_norms = type.has_zero_centered_norms});
  return tensors;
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
    field.check();  // Before any list with an entry for each layer.
  }
  model->norm.is_zero_centered = type.has_zero_centered_norms;
  type.read(config, *model);
  config.read_common_keys(has_source(model->task().objective));
  config.refuse_unknown_keys(type.name);
  model->check();
  if (&export_type(*model) != &type) model->imported_type = type.name;
  return model;
}

Path config_file(const Path& file_or_folder) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(file_or_folder, ignored);
  return is_folder ? file_or_folder / kModelConfigFile : file_or_folder;
}

/// Of a multimodal model, only the language model is read.
Json language_model_of(Json json) {
  for (const KnownType& type : known_types()) {
    if (type.multimodal_name.empty() || !json.contains("model_type")) continue;
    if (json["model_type"] != type.multimodal_name || !json["text_config"].is_object()) continue;
    Json text = json["text_config"];
    text.emplace("model_type", type.name);
    for (const char* key : {"quantization_config", "tie_word_embeddings"}) {
      if (json.contains(key)) text[key] = json[key];
    }
    return text;
  }
  return json;
}

Json read_config_file(const Path& file_or_folder) {
  const Path path = config_file(file_or_folder);
  return language_model_of(parse_json(read_settings_file(path), path.string()));
}

std::unique_ptr<ModelConfig> model_of_file(const Path& file_or_folder, const Json& json) try {
  return model_of_config(json);
} catch (const InputError& error) {
  refuse("{}: {}", config_file(file_or_folder).string(), error.what());
}

std::string_view torch_name(DType type) {
  if (type == DType::kBF16) return "bfloat16";
  return type == DType::kF16 ? "float16" : "float32";
}

/// Refuses a model that the config would not describe.
Json write_config(const ModelConfig& model, const SpecialTokenIds& special_ids, DType type) {
  const KnownType& theirs = export_type(model);
  if (model.form != theirs.form)
    refuse("a {} does not have this form; it needs --model-form {}", theirs.name, theirs.form);
  Json config = {{"model_type", theirs.name}, {"architectures", {theirs.architecture}}};
  FieldTable table = model.const_fields();
  for (const ConfigKey& row : theirs.keys) config[row.key] = table.at(row.field).get();
  config.update(theirs.write(model));
  if (has_source(model.task().objective)) config["is_encoder_decoder"] = true;
  config["dtype"] = config["torch_dtype"] = torch_name(type);
  set_special_ids(config, special_ids);
  // In config.json this id also stops the gradient of its embedding, so it must not be one that
  // only generation pads with.
  const std::optional<int64_t> padding = model.vocabulary.padding_id;
  if (padding || model.positions == nn::Positions::kRotary)
    config["pad_token_id"] = padding ? Json(*padding) : Json();
  config.erase("forced_bos_token_id");  // transformers 5 takes it from the other file alone.
  if (const auto found = differences(model, *model_of_config(config)); !found.empty())
    refuse("it would be a {}, which {}", theirs.name, fmt::join(found, ", and "));
  return config;
}

bool can_export(const ModelConfig& model) try {
  write_config(model, {}, DType::kF32);
  return true;
} catch (const InputError&) {
  return false;
}

/// A wrong config could ask for more tensors than memory can list.
void check_tensor_count(const Path& folder, const ModelConfig& model, const WeightFiles& files) {
  int64_t tensors = 0;
  for (const auto& [key, file] : files) {
    // One with three axes may stack a matrix for each expert, as in gpt-oss.
    const StoredTensor& stored = file->open().tensors().at(key);
    tensors += stored.extents.size() == 3 && !stored.bytes.empty() ? stored.extents.front() : 1;
  }
  const std::vector<int64_t> experts = model.experts.sparse_counts();
  const int64_t parts = std::reduce(experts.begin(), experts.end(), model.blocks());
  if (parts <= tensors) return;
  refuse("{} has {} tensors, too few for the {} blocks and experts of its {}", folder.string(),
         files.size(), parts, kModelConfigFile);
}

}  // namespace

void split_into_heads(ModelConfig& model, const char* heads_key, const char* width_key) {
  const int64_t heads = model.attention.heads.queries;
  if (model.hidden % heads != 0)
    refuse("{} {} must divide {} {}", heads_key, heads, width_key, model.hidden);
  model.attention.heads = {heads, heads, model.hidden / heads};
}

std::unique_ptr<ModelConfig> read_model_config(const Path& folder) {
  return model_of_file(folder, read_config_file(folder));
}

std::unique_ptr<ModelConfig> read_architecture(const Path& path) {
  Json json = read_config_file(path);
  if (json.is_object()) json.erase("quantization_config");
  // Published configs are for inference, and turn off the loss that a new router needs.
  if (model_of_file(path, json)->experts.any()) json["output_router_logits"] = true;
  return model_of_file(path, json);
}

void check_dropout_is_supported(const Path& path) {
  const Json json = read_config_file(path);
  const ConfigFields config(json);
  const auto describe = type_of(config).unsupported_dropout;
  if (const std::string problem = describe != nullptr ? describe(config) : ""; !problem.empty()) {
    refuse("{}: {}; give --hidden-dropout to train with our dropout in place of the config's",
           config_file(path).string(), problem);
  }
}

ImportedModel import_model(const Path& folder) {
  std::unique_ptr<ModelConfig> model = read_model_config(folder);
  WeightFiles files = open_weight_files(folder);
  const KnownType& type = type_of(ConfigFields(read_config_file(folder)));
  if (type.read_tensor_list != nullptr) type.read_tensor_list(files, *model);
  check_tensor_count(folder, *model, files);
  const std::vector<MappedTensor> tensors = map_as(type, *model);
  return {std::move(model), import_tensors(folder, std::move(files), tensors, type.body_prefix)};
}

std::string_view hugging_face_type(const ModelConfig& model) { return export_type(model).name; }

ModelConfigPtr with_exportable_type(const ModelConfigPtr& model) {
  if (model->imported_type.empty() || can_export(*model)) return model;
  std::unique_ptr<ModelConfig> other = clone(*model);
  other->imported_type.clear();
  if (!can_export(*other)) return model;
  note("a {} cannot express this model, so it is exported as a {}", model->imported_type,
       hugging_face_type(*other));
  return other;
}

Json make_model_config(const ModelConfig& model, const SpecialTokenIds& special_ids,
                       DType type) try {
  Json config = write_config(model, special_ids, type);
  if (model_of_config(config)->mtp.layers < model.mtp.layers) {
    note("a {} has no multi-token prediction, so those layers are left out",
         hugging_face_type(model));
  }
  return config;
} catch (const InputError& error) {
  refuse("Hugging Face cannot express this model: {}", error.what());
}

std::vector<MappedTensor> map_tensors(const ModelConfig& model) {
  return map_as(export_type(model), model);
}

void adjust_tokenizer_files(const ModelConfig& model, FileContents& files) {
  if (const auto adjust = export_type(model).adjust_tokenizer) adjust(files);
}

}  // namespace megalith

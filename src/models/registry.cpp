#include "models/registry.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace megalith {
namespace {

void read_fields(const Json& object, const std::string& prefix, const FieldTable& table) {
  for (const auto& [name, value] : object.items()) {
    const std::string key = prefix + name;
    if (const Field* field = table.find(key)) {
      field->set(value);
    } else if (value.is_object()) {
      read_fields(value, key + "/", table);
    } else if (key != "family" && key != "form") {
      refuse("its field {} is unknown to this version of Megalith", key);
    }
  }
}

}  // namespace

std::span<const ModelDefinition> model_definitions() {
  static const std::vector<ModelDefinition> all = {
#define MODEL(folder) folder::definition(),
#include "models/registry.def"
#undef MODEL
  };
  return all;
}

std::unique_ptr<ModelConfig> create_model(std::string_view family, std::string_view form) {
  if (family.empty()) family = model_definitions().front().family;
  for (const ModelDefinition& known : model_definitions()) {
    if (known.family != family) continue;
    if (form.empty()) form = known.forms.front();
    if (std::ranges::count(known.forms, form) == 0) continue;
    std::unique_ptr<ModelConfig> model = known.create(form);
    model->family = family;
    if (model->form.empty()) model->form = form;
    model->experts.has_equal_batches = packs_documents(model->task().objective);
    return model;
  }
  refuse("there is no --model {} with --model-form {}", family, form);
}

std::unique_ptr<ModelConfig> clone(const ModelConfig& model) {
  std::unique_ptr<ModelConfig> copy = create_model(model.family, model.form);
  FieldTable table = copy->fields();
  for (const Field& field : model.const_fields()) table.at(field.key).set(field.get());
  return copy;
}

Json to_json(const ModelConfig& model) {
  Json json = {{"family", model.family}, {"form", model.form}};
  for (const Field& field : model.const_fields()) {
    if (field.is_stored && !field.get().is_null())
      json[Json::json_pointer("/" + field.key)] = field.get();
  }
  return json;
}

std::unique_ptr<ModelConfig> model_from_json(const Json& json, std::string_view source) try {
  std::unique_ptr<ModelConfig> model =
      create_model(json.value("family", ""), json.value("form", ""));
  read_fields(json, "", model->fields());
  model->check();
  return model;
} catch (const std::exception& error) {
  refuse("{} does not describe a model: {}", source, reason_of(error));
}

Model build_model(Device& device, const ModelConfig& config, nn::ModelSetup setup) {
  setup.matrix_init_scale = 1 / std::sqrt(config.mup.width_multiplier(config.hidden));
  setup.lora = config.lora;
  nn::ModelBuilder builder(device, std::move(setup));
  config.build(builder);
  return builder.finish();
}

}  // namespace megalith

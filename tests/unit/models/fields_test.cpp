#include "models/fields.h"

#include <gtest/gtest.h>
#include <map>

#include "support/models.h"
#include "support/refusal.h"

namespace megalith {
namespace {

Json all_values(const ModelConfig& model) {
  Json values = {{"family", model.family}, {"form", model.form}};
  for (const Field& field : model.const_fields()) values[field.key] = field.get();
  return values;
}

/// A small model of every registered family and form, with its defaults.
std::vector<std::unique_ptr<ModelConfig>> all_models() {
  std::vector<std::unique_ptr<ModelConfig>> models;
  const Json sizes = to_json(*test_model());
  for (const ModelDefinition& definition : model_definitions()) {
    for (const std::string_view form : definition.forms) {
      ModelConfig& model = *models.emplace_back(create_model(definition.family, form));
      for (const Field& field : model.fields()) {
        if (field.get() == 0 && sizes.contains(field.key)) field.set(sizes[field.key]);
      }
      model.derive_defaults();
    }
  }
  return models;
}

/// Sets another value that the field's limits allow. An empty list of layers gets the first.
void change(const Field& field) {
  const Json value = field.get();
  if (const auto* choice = std::get_if<Field::Choice>(&field.target)) {
    choice->set((choice->get() + 1) % choice->words.size());
  } else if (field.holds<int64_t>()) {
    field.set(value.is_null() || value == 0 ? 2 : 2 * value.get<int64_t>());
  } else if (field.holds<double>()) {
    field.set(value.is_null() || value == 0 ? 0.5 : value.get<double>() / 2);
  } else if (value.is_boolean()) {
    field.set(!value.get<bool>());
  } else if (value == Json::array() && !field.flags.empty()) {
    field.set(Json::array({0}));
  }
}

TEST(Fields, EveryModelSurvivesItsManifestAndCloning) {
  for (const auto& model : all_models()) {
    EXPECT_EQ(all_values(*model_from_json(to_json(*model), "the test")), all_values(*model));
    EXPECT_EQ(all_values(*clone(*model)), all_values(*model));
  }
}

TEST(Fields, EveryChangedFieldSurvivesToo) {
  for (const auto& original : all_models()) {
    for (const bool has_experts : {false, true}) {
      if (has_experts) original->experts.counts.assign(original->blocks(), 4);
      for (const Field& row : original->const_fields()) {
        SCOPED_TRACE(original->family + " " + original->form + " " + row.key);
        const std::unique_ptr<ModelConfig> model = clone(*original);
        change(model->fields().at(row.key));
        EXPECT_EQ(all_values(*clone(*model)), all_values(*model));
        if (is_refused([&] { model->check(); }, {})) continue;
        const Field field = model->fields().at(row.key);
        if (field.is_stored) {
          EXPECT_EQ(all_values(*model_from_json(to_json(*model), "the test")), all_values(*model));
        } else {
          EXPECT_TRUE(field.flags.empty() || !field.applies()) << "its flag's value would be lost";
        }
      }
    }
  }
}

TEST(Fields, AMissingFieldTakesTheDefaultOfItsForm) {
  for (const auto& model : all_models()) {
    const Json defaults = all_values(*create_model(model->family, model->form));
    for (const char* key : {"activation", "norm", "norm_epsilon", "biases", "hidden_dropout"}) {
      const std::unique_ptr<ModelConfig> changed = clone(*model);
      change(changed->fields().at(key));
      Json json = to_json(*changed);
      ASSERT_EQ(json.erase(key), 1);
      EXPECT_EQ(all_values(*model_from_json(json, "the test"))[key], defaults[key]) << key;
    }
  }
}

TEST(Fields, AnUnknownFieldIsRefused) {
  const auto is_unknown = [](const Json& field, std::string_view key) {
    return is_refused([&] { test_model(field); }, {"the test", key, "unknown"});
  };
  EXPECT_TRUE(is_unknown({{"colour", 1}}, "colour"));
  EXPECT_TRUE(is_unknown({{"experts", {{"colour", 1}}}}, "experts/colour"));
  EXPECT_TRUE(is_unknown({{"sentence_head", true}}, "sentence_head")) << "only BERT has it";
}

// The parser reads a flag before it knows the model.
TEST(Fields, AFlagHasOneKindInAllModels) {
  std::map<std::string, std::string> kinds;
  for (const auto& model : all_models()) {
    for (const Field& field : model->const_fields()) {
      for (const FieldFlag& flag : field.flags) {
        const std::string kind = flag.is_toggle()         ? "toggle"
                                 : !flag.choices.empty()  ? "word"
                                 : field.holds<int64_t>() ? "integer"
                                 : field.holds<double>()  ? "number"
                                                          : "list";
        EXPECT_EQ(kinds.emplace(flag.name, kind).first->second, kind)
            << flag.name << " in " << model->family << " " << model->form;
      }
    }
  }
  EXPECT_EQ(kinds.at("--hidden-size"), "integer");
}

}  // namespace
}  // namespace megalith

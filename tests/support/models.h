// Model configs for tests, written as a manifest has them.
#pragma once

#include <nlohmann/json.hpp>

#include "models/registry.h"

namespace megalith {

/// A small GPT, with `changes` laid over its fields.
inline ModelConfigPtr test_model(const Json& changes = Json::object()) {
  Json fields = {{"layers", 2},     {"hidden", 48},    {"heads", 4},        {"key_value_heads", 2},
                 {"head_size", 12}, {"mlp_width", 96}, {"vocabulary", 257}, {"max_positions", 16}};
  fields.update(changes);
  return model_from_json(fields, "the test");
}

}  // namespace megalith

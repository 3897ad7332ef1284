#include "base/setting.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

namespace megalith {
namespace {

struct AsText {
  std::string operator()(std::monostate /*unset*/) const { return ""; }
  std::string operator()(const std::vector<std::string>& values) const {
    return fmt::to_string(fmt::join(values, " "));
  }
  std::string operator()(const auto& value) const { return fmt::format("{}", value); }
};

struct AsJson {
  Json operator()(std::monostate /*unset*/) const { return nullptr; }
  Json operator()(const auto& value) const { return value; }
};

}  // namespace

std::string to_text(const SettingValue& value) { return std::visit(AsText(), value); }

Json to_json(const SettingValue& value) { return std::visit(AsJson(), value); }

SettingValue setting_value_from(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_array()) return value.get<std::vector<std::string>>();
  return value.get<std::string>();
}

Json settings_to_json(const std::vector<Setting>& settings) {
  Json json = Json::object();
  for (const auto& [name, value, source] : settings) {
    json[name] = {{"value", to_json(value)}, {"source", source}};
  }
  return json;
}

}  // namespace megalith

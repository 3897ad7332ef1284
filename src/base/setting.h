// One effective setting of a run: its final value and where that came from.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"

namespace megalith {

/// The first alternative stands for "not set".
using SettingValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<std::string>>;

struct Setting {
  std::string name;  ///< The flag, with its dashes.
  SettingValue value;
  std::string source;  ///< "default", "command line", "@FILE", "KEY in FILE", "checkpoint", ...
};

/// As it would be typed; numbers round-trip.
std::string to_text(const SettingValue& value);

/// With null for a value that is not set.
Json to_json(const SettingValue& value);
SettingValue setting_value_from(const Json& value);

/// {"--lr": {"value": 0.0003, "source": "command line"}, ...}, with null for what is not set.
Json settings_to_json(const std::vector<Setting>& settings);

}  // namespace megalith

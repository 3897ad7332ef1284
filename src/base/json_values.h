// Checked conversions of integers and enums to and from JSON. The library's own conversions
// truncate 2.5 to 2, wrap 2^64 - 1 to -1, and are undefined for 1e300. A bad integer throws a
// Json::exception, so that the caller can name the file.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/limits.h"

namespace megalith {

class InvalidNumberError : public Json::exception {
 public:
  explicit InvalidNumberError(const std::string& reason) : Json::exception(0, reason.c_str()) {}
};

/// Python writes some whole numbers as 100.0.
inline int64_t whole_number(const Json& value, int64_t min = 0, int64_t max = kMaxCount) {
  const double real = value.is_number() ? value.get<double>() : NAN;
  if (real == std::trunc(real) && std::abs(real) < 0x1p63) {
    if (const auto number = value.get<int64_t>(); number >= min && number <= max) return number;
  }
  throw InvalidNumberError(
      fmt::format("{:.40} is not a whole number from {} to {}", to_json_line(value), min, max));
}

inline std::vector<int64_t> whole_numbers(const Json& list) {
  std::vector<int64_t> numbers;
  for (const Json& value : list.get_ref<const Json::array_t&>()) {
    numbers.push_back(whole_number(value));
  }
  return numbers;
}

/// For a setting of any type, whose range is checked elsewhere.
template <class Value>
void read_value(const Json& json, Value& value) {
  if constexpr (std::is_same_v<Value, int64_t>) {
    value = whole_number(json, -kMaxCount);
  } else if constexpr (std::is_same_v<Value, std::vector<int64_t>>) {
    value = whole_numbers(json);
  } else {
    json.get_to(value);
  }
}

template <class Enum>
struct JsonEnum {
  Enum& value;
  std::vector<std::string> names;  ///< In the order of the values.
};

template <class Enum>
void to_json(Json& json, const JsonEnum<Enum>& field) {
  json = field.names.at(static_cast<size_t>(field.value));
}

template <class Enum>
void from_json(const Json& json, JsonEnum<Enum>& field) {
  const auto found = std::ranges::find(field.names, json.get<std::string>());
  if (found == field.names.end()) refuse("{} is not known", json.dump());
  field.value = static_cast<Enum>(found - field.names.begin());
}

}  // namespace megalith

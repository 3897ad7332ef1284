// Whole numbers in JSON. The library's own conversions take 2.5 for 2, wrap 2^64 - 1 to -1, and are
// undefined for 1e300. Like them, these throw a Json::exception, for the caller to name the file.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <vector>

#include "base/json.h"
#include "base/limits.h"

namespace megalith {

class WrongNumber : public Json::exception {
 public:
  explicit WrongNumber(const std::string& reason) : Json::exception(0, reason.c_str()) {}
};

/// Python writes some whole numbers as 100.0.
inline int64_t whole_number(const Json& value, int64_t least = 0, int64_t most = kMostCounted) {
  const double real = value.is_number() ? value.get<double>() : NAN;
  if (real == std::trunc(real) && std::abs(real) < 0x1p63) {
    if (const auto number = value.get<int64_t>(); number >= least && number <= most) return number;
  }
  throw WrongNumber(
      fmt::format("{:.40} is not a whole number from {} to {}", to_json_line(value), least, most));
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
    value = whole_number(json, -kMostCounted);
  } else if constexpr (std::is_same_v<Value, std::vector<int64_t>>) {
    value = whole_numbers(json);
  } else {
    json.get_to(value);
  }
}

}  // namespace megalith

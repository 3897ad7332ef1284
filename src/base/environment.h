// The variables of this process's environment.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace megalith {

inline bool has_env(const char* name) { return std::getenv(name) != nullptr; }

/// Empty if it is not set.
inline std::string_view env_string(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// The integer at the start of the value, or 0 if there is none.
inline int64_t env_int(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::strtoll(value, nullptr, 10) : 0;
}

}  // namespace megalith

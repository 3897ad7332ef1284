// A look at one flag of a command line that cannot be parsed yet, or is another process's to parse.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace megalith {

/// The last `flag value` or `flag=value` among the words themselves. No `@file` is opened.
inline std::optional<std::string> typed_value(std::span<const std::string> words,
                                              const std::string& flag) {
  std::optional<std::string> value;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == flag && i + 1 < words.size()) value = words[i + 1];
    if (words[i].starts_with(flag + "=")) value = words[i].substr(flag.size() + 1);
  }
  return value;
}

}  // namespace megalith

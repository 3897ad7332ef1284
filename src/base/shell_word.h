// Quoting, for the commands that are run or shown to the user.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace megalith {

/// The word as a POSIX shell must be given it.
inline std::string shell_word(std::string_view word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("%+,-./:=@_").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace megalith

// String helpers for messages and for the shell commands that they show.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

/// As 1,234,567.
std::string grouped(int64_t number);

/// As "1 rank" or "2,048 ranks".
std::string counted(int64_t count, std::string_view noun);

/// The known names of which `word` is most likely a misspelling; empty if none is near.
std::vector<std::string> suggest(std::string_view word, const std::vector<std::string>& known);

/// The end of a message: "; did you mean X or Y?", or "; " and `advice` if there are no names.
std::string did_you_mean(const std::vector<std::string>& names, std::string_view advice);

/// Quotes an argument for a POSIX shell, like Python's shlex.quote.
inline std::string shell_quote(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace megalith

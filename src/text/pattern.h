// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2's JIT.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace megalith {

/// An expression that matches exactly `text`.
std::string escape_pattern(std::string_view text);

class Pattern {
 public:
  /// The length of the match with which a text starts, or 0 to leave the text to the expression.
  using Shortcut = size_t (*)(std::string_view text);

  /// Refuses an expression that is broken, or that would mean something else to PCRE2.
  explicit Pattern(std::string_view expression, Shortcut shortcut = nullptr);

 private:
  friend class Matcher;

  std::shared_ptr<pcre2_real_code_8> code_;
  Shortcut shortcut_;
  bool is_compiled_to_machine_code_ = false;
};

/// One thread's means of matching any pattern.
class Matcher {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  Matcher();

  /// The first match at or after `from` in valid UTF-8 that is not empty. Without one, both of its
  /// ends are the end of the text, before which `from` must lie. Refuses a search that
  /// backtracks far more than the length of the text explains.
  Match find(const Pattern& pattern, std::string_view text, size_t from) {
    const size_t length = pattern.shortcut_ != nullptr ? pattern.shortcut_(text.substr(from)) : 0;
    return length > 0 ? Match{from, from + length} : search(pattern, text, from);
  }

 private:
  Match search(const Pattern& pattern, std::string_view text, size_t from);

  std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  std::unique_ptr<pcre2_real_match_context_8, void (*)(pcre2_real_match_context_8*)> context_;
  const size_t* offsets_ = nullptr;
};

}  // namespace megalith

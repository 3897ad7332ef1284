// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2's JIT.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace megalith {

/// An expression that matches exactly `text`.
std::string escape_pattern(std::string_view text);

class Pattern {
 public:
  /// Refuses an expression that is broken, or that would mean something else to PCRE2.
  explicit Pattern(std::string_view expression);

 private:
  friend class Matcher;

  std::shared_ptr<pcre2_real_code_8> code_;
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
  /// ends are the end of the text.
  Match find(const Pattern& pattern, std::string_view text, size_t from);

 private:
  std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  const size_t* offsets_ = nullptr;
};

}  // namespace megalith

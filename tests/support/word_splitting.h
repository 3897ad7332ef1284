// What the property tests and the fuzzer check of the splitters that replace regular expressions.
#pragma once

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizers/split_patterns.h"

namespace megalith {

class SplitterAndEngine {
 public:
  static constexpr std::array kExpressions = {kGpt2Words, kLlama3Words, kQwenWords};

  explicit SplitterAndEngine(std::string_view expression)
      : splitter_(words_matching(expression)), engine_(expression) {}

  bool has_splitter() const { return splitter_.finds_words() && !engine_.finds_words(); }

  /// For valid UTF-8.
  std::vector<size_t> engine_ends(std::string_view text) { return word_ends(engine_, text); }

  /// The text is copied to memory of its exact size, so that a sanitizer sees any overrun.
  std::vector<size_t> splitter_ends(std::string_view text) {
    const std::vector<char> copy(text.begin(), text.end());
    return word_ends(splitter_, {copy.data(), copy.size()});
  }

  /// Whether the splitter cuts any bytes into words that are not empty, and loses none.
  bool covers(std::string_view bytes) {
    size_t done = 0;
    for (const size_t end : splitter_ends(bytes)) {
      if (end <= std::exchange(done, end)) return false;
    }
    return done == bytes.size();
  }

 private:
  std::vector<size_t> word_ends(const Pattern& pattern, std::string_view text) {
    std::vector<size_t> ends;
    matcher_.split(pattern, text, [&](size_t, size_t end, bool) { ends.push_back(end); });
    return ends;
  }

  Pattern splitter_;
  Pattern engine_;
  Matcher matcher_;
};

}  // namespace megalith

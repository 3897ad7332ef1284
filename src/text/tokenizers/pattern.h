// The regular expressions of tokenizer.json. Oniguruma runs them, as it does in `tokenizers`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "text/utf8.h"

struct OnigMatchParamStruct;
struct re_pattern_buffer;  // NOLINT(readability-identifier-naming)
struct re_registers;       // NOLINT(readability-identifier-naming)

namespace megalith {

/// An expression that matches exactly `text`.
std::string escape_pattern(std::string_view text);

/// What \p{`name`} matches.
std::function<bool(char32_t)> unicode_property(std::string_view name);

/// Where consecutive words end in a text.
using WordEnds = std::array<size_t, 1024>;

class Pattern {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  /// Finds the first match without running the expression, which must never match the empty string.
  /// An empty result means that the expression should search from that position.
  using FastPath = Match (*)(std::string_view text);

  /// For an expression that leaves no gaps and no empty matches: finds the first matches of a text
  /// that is not empty, and returns their number, which is at least one.
  using FindWords = size_t (*)(std::string_view text, WordEnds& ends);

  /// Refuses an expression that is broken, or that means something else in `tokenizers`.
  explicit Pattern(std::string_view expression, FastPath fast_path = nullptr);
  Pattern(std::string_view expression, FindWords find_words) : Pattern(expression) {
    find_words_ = find_words;
  }

  bool finds_words() const { return find_words_ != nullptr; }

  /// If finds_words(): calls `visit(rest, ends)` until all of the text has been split. The words
  /// are at the start of `rest`.
  template <class Visit>
  void for_word_batches(std::string_view text, Visit visit) const {
    for (WordEnds ends; !text.empty();) {
      const std::span<const size_t> found(ends.data(), find_words_(text, ends));
      visit(text, found);
      text.remove_prefix(found.back());
    }
  }

 private:
  friend class Matcher;

  std::shared_ptr<re_pattern_buffer> code_;
  FastPath fast_path_;
  FindWords find_words_ = nullptr;
};

/// Per-thread state for matching any pattern.
class Matcher {
 public:
  Matcher();

  /// Calls `visit(begin, end, is_match)` on each match in valid UTF-8, and on each gap around them
  /// that is not empty. A match may be empty, except right after another and in an empty text.
  /// Refuses a search that backtracks far more than the length of the text explains.
  template <class Visit>
  void split(const Pattern& pattern, std::string_view text, Visit visit) {
    if (text.empty()) return;
    size_t done = 0;
    if (pattern.finds_words()) {
      return pattern.for_word_batches(text, [&](std::string_view, std::span<const size_t> ends) {
        const size_t first = done;
        for (const size_t end : ends) visit(std::exchange(done, first + end), first + end, true);
      });
    }
    bool has_matched = false;
    for (size_t from = 0; from <= text.size();) {
      const std::optional<Pattern::Match> match = find(pattern, text, from);
      if (!match) break;
      if (has_matched && match->end == done) {
        from += std::max<size_t>(first_character(text.substr(from)).size(), 1);
        continue;
      }
      if (match->begin > done) visit(done, match->begin, false);
      visit(match->begin, match->end, true);
      from = done = match->end;
      has_matched = true;
    }
    if (done < text.size()) visit(done, text.size(), false);
  }

 private:
  std::optional<Pattern::Match> find(const Pattern& pattern, std::string_view text, size_t from) {
    if (pattern.fast_path_ == nullptr) return search(pattern, text, from);
    if (from == text.size()) return std::nullopt;
    const auto [begin, end] = pattern.fast_path_(text.substr(from));
    if (end > begin) return Pattern::Match{from + begin, from + end};
    return from + begin < text.size() ? search(pattern, text, from + begin) : std::nullopt;
  }

  std::optional<Pattern::Match> search(const Pattern& pattern, std::string_view text, size_t from);

  std::unique_ptr<re_registers, void (*)(re_registers*)> region_;
  std::unique_ptr<OnigMatchParamStruct, void (*)(OnigMatchParamStruct*)> limits_;
};

}  // namespace megalith

#include "text/tokenizers/pattern.h"

#include <oniguruma.h>

#include <array>
#include <mutex>
#include <new>
#include <vector>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {
namespace {

/// Oniguruma's default, and so what `tokenizers` allows at one place. A long text gets more.
constexpr size_t kMinRetryLimit = 10'000'000;

OnigEncoding onig_utf8() {
  static std::once_flag is_initialised;
  OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  std::call_once(is_initialised, onig_initialize, &utf8, 1);
  return utf8;
}

const OnigUChar* onig_bytes(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.empty() ? "" : text.data());
}

std::string onig_reason(int status, OnigErrorInfo details = {}) {
  if (status == ONIGERR_MEMORY) throw std::bad_alloc();
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  const int length = onig_error_code_to_str(text.data(), status, &details);
  return repair_utf8(std::string(text.begin(), text.begin() + length));
}

/// `tokenizers` has Oniguruma 6.9.10. In 6.9.8, [:punct:] lacks the symbols, (?I) skips classes,
/// and repetitions go wrong around \R and conditions.
void refuse_changed_syntax(std::string_view expression) {
  if constexpr (ONIGURUMA_VERSION_INT >= 60910) return;
  for (size_t at = 0; at < expression.size(); at += expression[at] == '\\' ? 2 : 1) {
    for (const std::string_view syntax : {"[:punct:]", "[:^punct:]", "(?I", "\\R", "(?("}) {
      if (!expression.substr(at).starts_with(syntax)) continue;
      refuse(
          "the pattern '{:.200}' is not supported: Oniguruma {} does not match {} as `tokenizers` "
          "does; build with 6.9.10 or later, which environment.yml installs",
          expression, onig_version(), syntax);
    }
  }
}

/// 6.9.8 misses matches when it searches from an end anchor, as for (?<=a)\z. A further branch,
/// which never matches, keeps it from doing so.
std::string without_end_anchor_search(std::string_view expression) {
  const auto holds = [&](std::string_view part) {
    return expression.find(part) != std::string_view::npos;
  };
  const bool is_affected = holds("(?<") && (holds("\\z") || holds("\\Z"));
  return std::string(expression) + (is_affected ? "|(?!)" : "");
}

}  // namespace

std::string escape_pattern(std::string_view text) {
  std::string expression;
  for (const char byte : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) {
      expression += '\\';
    }
    expression += byte;
  }
  return expression;
}

std::function<bool(char32_t)> unicode_property(std::string_view name) {
  OnigEncoding utf8 = onig_utf8();
  std::vector<OnigUChar> bytes(name.begin(), name.end());
  const int type = utf8->property_name_to_ctype(utf8, bytes.data(), bytes.data() + bytes.size());
  expect(type >= 0, "Oniguruma knows the property");
  return [utf8, type](char32_t character) { return utf8->is_code_ctype(character, type) != 0; };
}

Pattern::Pattern(std::string_view expression, FastPath fast_path) : fast_path_(fast_path) {
  refuse_changed_syntax(expression);
  OnigRegex code = nullptr;
  OnigErrorInfo details{};
  const std::string safe_expression = without_end_anchor_search(expression);
  const OnigUChar* source = onig_bytes(safe_expression);
  const int status = onig_new(&code, source, source + safe_expression.size(), ONIG_OPTION_NONE,
                              onig_utf8(), ONIG_SYNTAX_ONIGURUMA, &details);
  if (status != ONIG_NORMAL) {
    refuse("the pattern '{:.200}' is not supported: {}", expression, onig_reason(status, details));
  }
  code_.reset(code, onig_free);
}

Matcher::Matcher()
    : region_(onig_region_new(), [](OnigRegion* region) { onig_region_free(region, 1); }),
      limits_(onig_new_match_param(), onig_free_match_param) {
  if (!region_ || !limits_) throw std::bad_alloc();
}

std::optional<Pattern::Match> Matcher::search(const Pattern& pattern, std::string_view text,
                                              size_t from) {
  onig_set_retry_limit_in_match_of_match_param(
      limits_.get(), kMinRetryLimit + kMaxPatternStepsPerByte * (text.size() - from));
  const OnigUChar* start = onig_bytes(text);
  const OnigUChar* end = start + text.size();
  const int result = onig_search_with_param(pattern.code_.get(), start, end, start + from, end,
                                            region_.get(), ONIG_OPTION_NONE, limits_.get());
  if (result == ONIG_MISMATCH) return std::nullopt;
  if (result < 0) refuse("the tokenizer's pattern cannot split this text: {}", onig_reason(result));
  const Pattern::Match match{static_cast<size_t>(region_->beg[0]),
                             static_cast<size_t>(region_->end[0])};
  // \K inside a look-behind can do this.
  if (match.begin < from || match.end < match.begin) {
    refuse("the tokenizer's pattern matches backwards");
  }
  return match;
}

}  // namespace megalith

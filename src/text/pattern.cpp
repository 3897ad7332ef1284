#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "base/limits.h"

namespace megalith {
namespace {

/// Oniguruma's \s. PCRE2's own also holds U+180E.
constexpr std::string_view kSpaces = R"(\x09-\x0D\x{85}\p{Z})";

/// A shorter text gets the steps of one of this length.
constexpr size_t kShortText = 100;

std::string translate(std::string_view expression) {
  std::string result;
  bool in_class = false;
  while (!expression.empty()) {
    const std::string_view item = expression.substr(0, expression[0] == '\\' ? 2 : 1);
    if (in_class && (item == "[" || expression.starts_with("&&"))) {
      refuse("a pattern with nested character classes is not supported, at '{:.200}'", expression);
    }
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s") {
      result += in_class ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
    } else if (item == "\\S" && !in_class) {
      result += fmt::format("[^{}]", kSpaces);
    } else {
      result += item;
    }
    expression.remove_prefix(item.size());
  }
  return result;
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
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

Pattern::Pattern(std::string_view expression, Shortcut shortcut) : shortcut_(shortcut) {
  const std::string source = translate(expression);
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse("the pattern '{:.200}' is not supported: {}", expression, describe(error));
  is_compiled_to_machine_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

Matcher::Matcher()
    : data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
      context_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
  if (!data_ || !context_) throw std::bad_alloc();
  offsets_ = pcre2_get_ovector_pointer(data_.get());
}

Matcher::Match Matcher::search(const Pattern& pattern, std::string_view text, size_t from) {
  const auto match = pattern.is_compiled_to_machine_code_ ? pcre2_jit_match : pcre2_match;
  const size_t most_steps = kMostPatternStepsPerByte * (text.size() - from + kShortText);
  pcre2_set_match_limit(context_.get(), std::min<size_t>(most_steps, INT32_MAX));
  const int result =
      match(pattern.code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
            PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) refuse("the tokenizer's pattern cannot split this text: {}", describe(result));
  // PCRE2's verbs can end a match inside a look-behind.
  if (offsets_[0] < from || offsets_[1] <= offsets_[0])
    refuse("the tokenizer's pattern matches backwards");
  return {offsets_[0], offsets_[1]};
}

}  // namespace megalith

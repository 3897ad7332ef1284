#include "text/tokenizers/split_patterns.h"

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {
namespace {

enum class CharacterKind : uint8_t { kLetter, kDigit, kSpace, kOther, kBeyondAscii, kEndOfText };

inline constexpr std::array<CharacterKind, 256> kAsciiKinds = [] {
  using enum CharacterKind;
  const auto classify = [](int byte) {
    if (byte >= 0x80) return kBeyondAscii;
    if ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') return kLetter;
    if (byte >= '0' && byte <= '9') return kDigit;
    return byte == ' ' || (byte >= '\t' && byte <= '\r') ? kSpace : kOther;
  };
  std::array<CharacterKind, 256> kinds{};
  for (int byte = 0; byte < 256; ++byte) kinds[byte] = classify(byte);
  return kinds;
}();

inline CharacterKind kind_at(std::string_view text, size_t place) {
  return place < text.size() ? kAsciiKinds[static_cast<uint8_t>(text[place])]
                             : CharacterKind::kEndOfText;
}

/// The first place from `place` on whose character is not of this kind.
inline size_t skip_kind(std::string_view text, size_t place, CharacterKind kind) {
  while (place < text.size() && kind_at(text, place) == kind) ++place;
  return place;
}

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Classifies characters with Oniguruma's tables, so that fast paths agree with the expressions.
class UnicodeKinds {
 public:
  UnicodeKinds() {
    for (char32_t code = 0; code < common_.size(); ++code) common_[code] = look_up(code);
  }

  CharacterKind of(char32_t code) const {
    return code < common_.size() ? common_[code] : look_up(code);
  }

 private:
  CharacterKind look_up(char32_t code) const {
    using enum CharacterKind;
    return is_letter_(code)  ? kLetter
           : is_digit_(code) ? kDigit
           : is_space_(code) ? kSpace
                             : kOther;
  }

  std::function<bool(char32_t)> is_letter_ = unicode_property("L");
  std::function<bool(char32_t)> is_digit_ = unicode_property("N");
  std::function<bool(char32_t)> is_space_ = unicode_property("Space");
  std::vector<CharacterKind> common_ = std::vector<CharacterKind>(0x10000);
};

struct KnownCharacter {
  CharacterKind kind;
  size_t end;
};

KnownCharacter wide_character_at(std::string_view text, size_t place) {
  static const UnicodeKinds kinds;
  const std::string_view character = first_character(text.substr(place));
  return {kinds.of(code_point(character)), place + character.size()};
}

inline KnownCharacter character_at(std::string_view text, size_t place) {
  const CharacterKind kind = kind_at(text, place);
  if (kind == CharacterKind::kBeyondAscii) return wide_character_at(text, place);
  return {kind, place + 1};
}

/// Where the run of characters of one kind ends that starts with `first`.
inline size_t end_of_run(std::string_view text, KnownCharacter first) {
  for (size_t end = first.end;;) {
    end = skip_kind(text, end, first.kind);
    const KnownCharacter next = character_at(text, end);
    if (next.kind != first.kind) return end;
    end = next.end;
  }
}

/// The last of several spaces is left for the next word.
size_t spaces_taken(std::string_view text, size_t end) {
  const size_t last = end - last_character(text.substr(0, end)).size();
  return last > 0 && end < text.size() ? last : end;
}

/// Of the 's, 'll or the like with which the text starts; 0 if there is none.
size_t contraction_length(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  return 0;
}

Pattern::Match gpt2_word(std::string_view text) {
  if (const size_t length = text[0] == '\'' ? contraction_length(text) : 0) return {0, length};
  const KnownCharacter first = character_at(text, text[0] == ' ' && text.size() > 1 ? 1 : 0);
  const size_t end = end_of_run(text, first);
  return {0, first.kind == CharacterKind::kSpace ? spaces_taken(text, end) : end};
}

template <int kMaxDigits>
Pattern::Match llama3_word(std::string_view text) {
  using enum CharacterKind;
  const KnownCharacter first = character_at(text, 0);
  KnownCharacter next = character_at(text, first.end);
  if (first.kind == kDigit) {
    size_t end = first.end;
    for (int digits = 1; digits < kMaxDigits && next.kind == kDigit; ++digits) {
      end = next.end;
      next = character_at(text, end);
    }
    return {0, end};
  }
  if (text[0] == '\'' && next.kind == kLetter) {
    // Whether it is a contraction in another case is left to the expression.
    return {0, contraction_length(text)};
  }
  // The first character joins letters unless it ends a line, and a space joins punctuation too.
  const bool joins_letters = next.kind == kLetter && text[0] != '\r' && text[0] != '\n';
  const KnownCharacter start =
      joins_letters || (next.kind == kOther && text[0] == ' ') ? next : first;
  const size_t end = end_of_run(text, start);
  if (start.kind == kLetter) return {0, end};
  if (start.kind == kOther) return {0, std::min(text.find_first_not_of("\r\n", end), text.size())};
  const size_t line_end = text.substr(0, end).find_last_of("\r\n");
  return {0, line_end != std::string_view::npos ? line_end + 1 : spaces_taken(text, end)};
}

// The insides of two character classes: BERT's punctuation, and \w as Rust defines it.
constexpr std::string_view kPunctuation = R"(\p{P}$+<=>^`|~)";
constexpr std::string_view kWordCharacters =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
    R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";

Pattern::Match ascii_bert_word(std::string_view text) {
  using enum CharacterKind;
  const size_t begin = skip_kind(text, 0, kSpace);
  size_t end = begin;
  while (kind_at(text, end) == kLetter || kind_at(text, end) == kDigit) ++end;
  const CharacterKind next = kind_at(text, end);
  if (next == kSpace || next == kEndOfText) return {begin, end};
  const bool is_sign = next == kOther && text[end] > ' ' && text[end] <= '~';
  return {begin, is_sign ? std::max(end, begin + 1) : begin};
}

/// The first place that may hold a digit.
size_t skip_to_digit(std::string_view text) {
  using enum CharacterKind;
  size_t place = 0;
  for (; place < text.size(); ++place) {
    if (kind_at(text, place) == kDigit || kind_at(text, place) == kBeyondAscii) break;
  }
  return place;
}

Pattern::Match ascii_single_digit(std::string_view text) {
  const size_t begin = skip_to_digit(text);
  return {begin, kind_at(text, begin) == CharacterKind::kDigit ? begin + 1 : begin};
}

Pattern::Match ascii_digit_run(std::string_view text) {
  const size_t begin = skip_to_digit(text);
  const size_t end = skip_kind(text, begin, CharacterKind::kDigit);
  return {begin, kind_at(text, end) == CharacterKind::kBeyondAscii ? begin : end};
}

Pattern::Match ascii_space_run(std::string_view text) {
  using enum CharacterKind;
  size_t begin = 0;
  for (; begin < text.size(); ++begin) {
    if (kind_at(text, begin) == kSpace || kind_at(text, begin) == kBeyondAscii) break;
  }
  const size_t end = skip_kind(text, begin, kSpace);
  return {begin, kind_at(text, end) == kBeyondAscii ? begin : end};
}

template <bool kTakesRun>
Pattern::Match find_metaspace_word(std::string_view text) {
  const size_t begin = text.starts_with(kMetaspace) ? 0 : text.find(kMetaspace);
  if (begin == std::string_view::npos) return {text.size(), text.size()};
  size_t end = begin + kMetaspace.size();
  while (kTakesRun && text.substr(end).starts_with(kMetaspace)) end += kMetaspace.size();
  return {begin, std::min(text.find(kMetaspace, end), text.size())};
}

}  // namespace

Pattern gpt2_words() { return Pattern(kGpt2Words, gpt2_word); }

Pattern words_matching(std::string_view expression) {
  if (expression == kGpt2Words) return gpt2_words();
  if (expression == kLlama3Words) return Pattern(expression, llama3_word<3>);
  if (expression == kQwenWords) return Pattern(expression, llama3_word<1>);
  return Pattern(expression);
}

Pattern punctuation_sign() { return Pattern(fmt::format("[{}]", kPunctuation)); }

Pattern bert_word() {
  return Pattern(fmt::format(R"([^\s{0}]+|[{0}])", kPunctuation), ascii_bert_word);
}

Pattern single_digit() { return Pattern(R"(\p{N})", ascii_single_digit); }
Pattern digit_run() { return Pattern(R"(\p{N}+)", ascii_digit_run); }
Pattern space_run() { return Pattern(R"(\s+)", ascii_space_run); }

Pattern word_or_symbols() { return Pattern(fmt::format(R"([{0}]+|[^\s{0}]+)", kWordCharacters)); }

Pattern metaspace_word() {
  return Pattern(fmt::format("{0}[^{0}]*", kMetaspace), find_metaspace_word<false>);
}

Pattern metaspace_run_word() {
  return Pattern(fmt::format("{0}+[^{0}]*", kMetaspace), find_metaspace_word<true>);
}

}  // namespace megalith

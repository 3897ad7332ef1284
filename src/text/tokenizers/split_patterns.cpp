#include "text/tokenizers/split_patterns.h"

#include <fmt/format.h>

#include "text/tokenizers/character_kinds.h"
#include "text/tokenizers/token_table.h"

namespace megalith {
namespace {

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

Pattern gpt2_words() { return Pattern(kGpt2Words, find_gpt2_words); }

Pattern words_matching(std::string_view expression) {
  if (expression == kGpt2Words) return gpt2_words();
  if (expression == kLlama3Words) return Pattern(expression, find_llama3_words);
  if (expression == kQwenWords) return Pattern(expression, find_qwen_words);
  return Pattern(expression);
}

Pattern punctuation_character() { return Pattern(fmt::format("[{}]", kPunctuation)); }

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

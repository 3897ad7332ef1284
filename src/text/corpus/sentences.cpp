// The rule-based sentence splitter.
#include "text/corpus/preprocess.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "text/utf8.h"

namespace megalith {
namespace {

constexpr std::string_view kStops = ".!?…।";
constexpr std::string_view kWideStops = "。！？";
constexpr std::string_view kClosers = "\"')]”’»」』）";

constexpr auto kAbbreviations = std::to_array<std::string_view>(
    {"Mr", "Mrs", "Ms",  "Dr",  "Prof", "Sr",  "Jr",   "St",  "Mt",  "Gen", "Col",   "Capt",
     "Lt", "Sgt", "Rev", "Hon", "Sen",  "Rep", "Gov",  "Fig", "Eq",  "Vol", "vs",    "cf",
     "al", "pp",  "Jan", "Feb", "Aug",  "Sep", "Sept", "Oct", "Nov", "Dec", "approx"});

bool is_one_of(std::string_view character, std::string_view set) {
  return !character.empty() && set.find(character) != std::string_view::npos;
}

bool ends_in_abbreviation(std::string_view text) {
  size_t start = text.size();
  while (start > 0 && std::isalpha(static_cast<uint8_t>(text[start - 1])) != 0) --start;
  const std::string_view word = text.substr(start);
  const bool stands_alone = start == 0 || is_one_of(text.substr(start - 1, 1), " \t\n.([\"");
  if (word.size() == 1) return stands_alone && word != "I";
  return std::ranges::find(kAbbreviations, word) != kAbbreviations.end();
}

/// The text after the stops and closers with which it starts.
std::string_view skip_ending(std::string_view text) {
  while (true) {
    const std::string_view character = first_character(text);
    if (!is_one_of(character, kStops) && !is_one_of(character, kWideStops) &&
        !is_one_of(character, kClosers)) {
      return text;
    }
    text.remove_prefix(character.size());
  }
}

size_t sentence_length(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    const std::string_view character = first_character(rest);
    if (character == "\n") {
      const std::string_view gap = rest.substr(0, rest.size() - trim_start(rest).size());
      if (std::ranges::count(gap, '\n') > 1) return before.size();
    }
    const bool is_wide = is_one_of(character, kWideStops);
    if (!is_wide && !is_one_of(character, kStops)) {
      rest.remove_prefix(character.size());
      continue;
    }
    rest = skip_ending(rest);
    const std::string_view next = trim_start(rest);
    const bool opens_sentence = next.size() < rest.size() && !is_lower_case(first_character(next));
    if (is_wide || (opens_sentence && (character != "." || !ends_in_abbreviation(before)))) {
      return text.size() - rest.size();
    }
  }
  return text.size();
}

}  // namespace

std::vector<std::string_view> split_sentences(std::string_view text, bool keep_newlines) {
  std::vector<std::string_view> sentences;
  for (text = trim_start(text); !text.empty();) {
    size_t length = trim_end(text.substr(0, sentence_length(text))).size();
    const std::string_view next = trim_start(text.substr(length));
    const std::string_view gap = text.substr(length, text.size() - length - next.size());
    if (keep_newlines) length += gap.rfind('\n') + 1;  // npos + 1 is 0.
    sentences.push_back(text.substr(0, length));
    text = next;
  }
  return sentences;
}

}  // namespace megalith

#include "text/tokenizers/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

utf8proc_category_t category_of(std::string_view character) {
  return utf8proc_category(static_cast<int32_t>(code_point(character)));
}

std::vector<int32_t> decomposed(std::string_view text, utf8proc_option_t options) {
  constexpr size_t kLongestDecomposition = 32;  // Unicode's has 18 characters.
  std::vector<int32_t> characters;
  characters.reserve(text.size() + 1);
  std::array<int32_t, kLongestDecomposition> parts{};
  for_each_character(text, [&](std::string_view character) {
    if (character.size() == 1) return characters.push_back(character[0]);
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(code_point(character)),
                                               parts.data(), parts.size(), options, nullptr);
    expect(count >= 0 && count <= std::ssize(parts), "a character has a short decomposition");
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  });
  return characters;
}

/// Puts each run of combining marks in canonical order. utf8proc's own sort is quadratic.
void sort_marks(std::vector<int32_t>& characters) {
  const auto class_of = [](int32_t character) {
    constexpr int32_t kFirstMark = 0x300;
    return character < kFirstMark ? 0 : utf8proc_get_property(character)->combining_class;
  };
  for (auto run = characters.begin(); run != characters.end();) {
    const auto end = std::ranges::find(run, characters.end(), 0, class_of);
    if (!std::ranges::is_sorted(run, end, {}, class_of)) {
      std::multimap<int, int32_t> marks;  // Those of one class keep their order.
      for (auto mark = run; mark != end; ++mark) marks.emplace(class_of(*mark), *mark);
      for (const auto& mark : marks) *run++ = mark.second;
    }
    run = end == characters.end() ? end : end + 1;
  }
}

std::string whole_to_form(std::string_view text, UnicodeForm form) {
  using enum UnicodeForm;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form == kNfc || form == kNfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form == kNfkc || form == kNfkd ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> characters = decomposed(text, options);
  sort_marks(characters);
  characters.push_back(0);  // Encoding happens in place, and ends with a NUL.
  const auto length = utf8proc_reencode(characters.data(), std::ssize(characters) - 1, options);
  if (length < 0) fail("cannot normalise a text: {}", utf8proc_errmsg(length));
  return {reinterpret_cast<const char*>(characters.data()), static_cast<size_t>(length)};
}

/// Whether the form keeps this character as it is, and nothing before it can combine with it. Rare
/// characters, beyond the Basic Multilingual Plane, are simply taken to be unstable.
bool is_stable(std::string_view character, UnicodeForm form) {
  enum class Answer : uint8_t { kUnknown, kStable, kUnstable };
  static std::array<std::array<std::atomic<Answer>, 0x10000>, 4> answers;
  const char32_t code = code_point(character);
  if (code > 0xFFFF) return false;
  std::atomic<Answer>& answer = answers[static_cast<int>(form)][code];
  if (answer == Answer::kUnknown) {
    const auto category = category_of(character);
    const bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
    const bool is_hangul_jamo = code >= 0x1100 && code <= 0x11FF;
    const bool can_change =
        is_mark || is_hangul_jamo || whole_to_form(character, form) != character;
    answer = can_change ? Answer::kUnstable : Answer::kStable;
  }
  return answer == Answer::kStable;
}

/// Copies most of a text: only runs of unstable characters can change, with the character before.
std::string to_form(std::string_view text, UnicodeForm form) {
  std::string result;
  size_t copied = 0;
  for (size_t place = 0; (place += ascii_length(text.substr(place))) < text.size();) {
    const size_t run = place;
    std::string_view character = first_character(text.substr(place));
    while (character.size() > 1 && !is_stable(character, form)) {
      character = first_character(text.substr(place += character.size()));
    }
    if (place > run) {
      const size_t begin = run - last_character(text.substr(0, run)).size();
      result += text.substr(copied, begin - copied);
      result += whole_to_form(text.substr(begin, place - begin), form);
      copied = place;
    }
    place += character.size();
  }
  result += text.substr(copied);
  return result;
}

/// Removes the marks whose category lies between "nonspacing" and `last`.
std::string without_marks_up_to(utf8proc_category_t last, std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  std::string result;
  for_each_character(text, [&](std::string_view character) {
    const auto category = category_of(character);
    if (category < UTF8PROC_CATEGORY_MN || category > last) result += character;
  });
  return result;
}

/// What is left of a character once BERT has cleaned the text.
std::string_view cleaned(std::string_view character) {
  if (character == "\t" || character == "\n" || character == "\r") return " ";
  const auto category = category_of(character);
  if (category >= UTF8PROC_CATEGORY_CC || character == kReplacementCharacter) return "";
  return is_space(character) ? " " : character;
}

}  // namespace

size_t Normalizer::mapped_start(std::string_view text, size_t length) const {
  length = std::min(length, text.size());
  while (length < text.size() && is_continuation(text[length])) ++length;
  return map_start ? map_start(text, length) : rewrite(text.substr(0, length)).size();
}

Normalizer unicode_normalizer(UnicodeForm form) {
  return {[form](std::string_view text) { return to_form(text, form); }};
}

Normalizer prepending(std::string prefix) {
  return {[prefix = std::move(prefix)](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  }};
}

Normalizer replacing(const std::string& from, const std::string& to) {
  Normalizer normalizer = replacing(Pattern(escape_pattern(from)), to);
  if (from.empty()) return normalizer;
  normalizer.rewrite = [from, to](std::string_view text) { return replace_all(text, from, to); };
  return normalizer;
}

Normalizer replacing(const Pattern& from, const std::string& to) {
  const auto rewrite = [from, to](std::string_view text) {
    std::string result;
    Matcher().split(from, text, [&](size_t begin, size_t end, bool is_match) {
      result += is_match ? to : text.substr(begin, end - begin);
    });
    return result;
  };
  // A replacement stems from the last character of its match.
  const auto map_start = [from, to](std::string_view text, size_t length) {
    size_t mapped = 0;
    Matcher().split(from, text, [&](size_t begin, size_t end, bool is_match) {
      if (is_match && end <= length) mapped += to.size();
      if (!is_match && begin < length) mapped += std::min(end, length) - begin;
    });
    return mapped;
  };
  return {rewrite, map_start};
}

Normalizer stripping(bool at_start, bool at_end) {
  const auto rewrite = [at_start, at_end](std::string_view text) {
    if (at_start) text = trim_start(text);
    return std::string(at_end ? trim_end(text) : text);
  };
  const auto map_start = [at_start](std::string_view text, size_t length) {
    return at_start ? trim_start(text.substr(0, length)).size() : length;
  };
  return {rewrite, map_start};
}

std::string to_lower_case(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](std::string_view character) {
    if (character.size() == 1) {
      const char c = character[0];
      result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (character == "\u0130") {
      result += "i\u0307";  // The one capital that becomes two characters.
    } else {
      result += to_utf8(utf8proc_tolower(static_cast<int32_t>(code_point(character))));
    }
  });
  return result;
}

std::string without_marks(std::string_view text) {
  return without_marks_up_to(UTF8PROC_CATEGORY_ME, text);
}

std::string BertNormalizer::operator()(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](std::string_view character) {
    if (character[0] >= ' ' && character[0] <= '~') {
      result += character[0];
    } else if (handle_chinese_chars && is_ideograph(character)) {
      result.append(" ").append(character).append(" ");
    } else {
      result += clean_text ? cleaned(character) : character;
    }
  });
  if (strip_accents) {
    result = without_marks_up_to(UTF8PROC_CATEGORY_MN, to_form(result, UnicodeForm::kNfd));
  }
  return lowercase ? to_lower_case(result) : result;
}

}  // namespace megalith

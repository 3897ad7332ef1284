#include "text/normalizers.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace megalith {
namespace {

utf8proc_category_t category_of(std::string_view character) {
  return utf8proc_category(static_cast<int32_t>(code_point(character)));
}

std::string to_form(std::string_view text, UnicodeForm form) {
  using enum UnicodeForm;
  if (is_ascii(text)) return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form == kNfc || form == kNfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form == kNfkc || form == kNfkd ? UTF8PROC_COMPAT : 0));
  uint8_t* result = nullptr;
  const auto length = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                   &result, options);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  if (length < 0) fail("cannot normalise a text: {}", utf8proc_errmsg(length));
  return {result, result + length};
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

Normalizer unicode_normalizer(UnicodeForm form) {
  return [form](std::string_view text) { return to_form(text, form); };
}

Normalizer prepending(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Normalizer replacing(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text) {
    return replace_all(text, from, to);
  };
}

Normalizer replacing(Pattern from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text) {
    Matcher matcher;
    std::string result;
    for (size_t done = 0; done < text.size();) {
      const auto [begin, end] = matcher.find(from, text, done);
      result += text.substr(done, begin - done);
      if (end > begin) result += to;
      done = end;
    }
    return result;
  };
}

Normalizer stripping(bool at_start, bool at_end) {
  return [at_start, at_end](std::string_view text) {
    if (at_start) text = trim_start(text);
    return std::string(at_end ? trim_end(text) : text);
  };
}

std::string to_lower_case(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](std::string_view character) {
    if (character.size() == 1) {
      const char letter = character[0];
      result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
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
    } else if (parts_ideographs && is_ideograph(character)) {
      result.append(" ").append(character).append(" ");
    } else {
      result += cleans ? cleaned(character) : character;
    }
  });
  if (strips_accents) {
    result = without_marks_up_to(UTF8PROC_CATEGORY_MN, to_form(result, UnicodeForm::kNfd));
  }
  return lowers ? to_lower_case(result) : result;
}

}  // namespace megalith

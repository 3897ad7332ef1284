// Characters of UTF-8 text. The functions that check, repair or merely cut take any bytes; those
// that ask what a character is need valid ones.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/unicode.h"

namespace megalith {

/// The length of the longest prefix that is ASCII.
size_t ascii_length(std::string_view bytes);

bool is_ascii(std::string_view bytes);
bool is_utf8(std::string_view bytes);

/// Puts U+FFFD for each broken or cut character, as Python's errors="replace" does.
std::string repair_utf8(std::string_view bytes);

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// The bytes of the first and of the last character; empty for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

/// The first character with the marks and joined characters that belong to it.
std::string_view first_grapheme(std::string_view text);

template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    visit(character);
    text.remove_prefix(character.size());
  }
}

char32_t code_point(std::string_view character);
std::string to_utf8(char32_t code_point);

bool is_lower_case(std::string_view character);
bool is_space(std::string_view character);

/// A letter, a mark or a number.
bool is_alphanumeric(std::string_view character);

/// In one of the blocks of CJK ideographs that BERT knows.
bool is_ideograph(std::string_view character);

/// The text without the Unicode white space at its start, or at its end.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

/// The longest prefix of at most `most` bytes (4 or more) that ends before a space or a newline,
/// or, if its second half has neither, at a character boundary. A shorter text stays whole.
std::string_view truncate_at_word(std::string_view text, size_t most);

/// Removes the first line from `text`, and returns it without its LF.
std::string_view take_line(std::string_view& text);

/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace megalith

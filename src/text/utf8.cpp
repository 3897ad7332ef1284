#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace megalith {
namespace {

const uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

/// The length of the longest valid prefix.
size_t valid_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    if ((bytes[length] & 0x80) == 0) {
      ++length;
      continue;
    }
    int32_t ignored = 0;
    const auto used =
        utf8proc_iterate(unsigned_bytes(bytes) + length, std::ssize(bytes) - length, &ignored);
    if (used < 0) break;
    length += used;
  }
  return length;
}

/// For bytes that start with invalid UTF-8: the longest prefix that could begin a valid character.
size_t broken_length(std::string_view bytes) {
  for (size_t length = std::min<size_t>(bytes.size(), 3); length > 1; --length) {
    if (valid_length(std::string(bytes.substr(0, length)) + "\x80\x80") > length) return length;
  }
  return 1;
}

}  // namespace

size_t ascii_length(std::string_view bytes) {
  size_t length = 0;
  for (std::array<uint64_t, 2> block; length + sizeof block <= bytes.size();
       length += sizeof block) {
    std::memcpy(block.data(), &bytes[length], sizeof block);
    if (((block[0] | block[1]) & 0x8080808080808080) != 0) break;
  }
  while (length < bytes.size() && (bytes[length] & 0x80) == 0) ++length;
  return length;
}

bool is_ascii(std::string_view bytes) { return ascii_length(bytes) == bytes.size(); }

bool is_utf8(std::string_view bytes) { return valid_length(bytes) == bytes.size(); }

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_length(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(valid + broken_length(bytes.substr(valid)));
  }
}

std::string_view first_character(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && is_continuation(text[end])) ++end;
  return text.substr(0, end);
}

std::string_view last_character(std::string_view text) {
  if (text.empty()) return text;
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return text.substr(start);
}

std::string_view first_grapheme(std::string_view text) {
  if (text.size() > 1 && text[0] != '\r' && is_ascii(text.substr(0, 2))) return text.substr(0, 1);
  int32_t state = 0;
  std::string_view last = first_character(text);
  size_t end = last.size();
  for (; end < text.size(); end += last.size()) {
    const auto before = static_cast<int32_t>(code_point(last));
    last = first_character(text.substr(end));
    if (utf8proc_grapheme_break_stateful(before, static_cast<int32_t>(code_point(last)), &state))
      break;
  }
  return text.substr(0, end);
}

char32_t code_point(std::string_view character) {
  int32_t value = 0;
  utf8proc_iterate(unsigned_bytes(character), std::ssize(character), &value);
  return value;
}

std::string to_utf8(char32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

bool is_lower_case(std::string_view character) {
  return utf8proc_category(static_cast<int32_t>(code_point(character))) == UTF8PROC_CATEGORY_LL;
}

bool is_space(std::string_view character) {
  const auto value = static_cast<int32_t>(code_point(character));
  if (value < 0x80) return value == ' ' || (value >= '\t' && value <= '\r');
  const auto category = utf8proc_category(value);
  return value == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_alphanumeric(std::string_view character) {
  const auto category = utf8proc_category(static_cast<int32_t>(code_point(character)));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

bool is_ideograph(std::string_view character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kBlocks = {{{0x3400, 0x4DBF},
                                                                     {0x4E00, 0x9FFF},
                                                                     {0xF900, 0xFAFF},
                                                                     {0x20000, 0x2A6DF},
                                                                     {0x2A700, 0x2B81F},
                                                                     {0x2B920, 0x2CEAF},
                                                                     {0x2F800, 0x2FA1F}}};
  const char32_t value = code_point(character);
  return std::ranges::any_of(
      kBlocks, [&](const auto& block) { return value >= block.first && value <= block.second; });
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string_view truncate_at_word(std::string_view text, size_t most) {
  if (text.size() <= most) return text;
  const size_t half = most / 2;
  for (const char boundary : {'\n', ' '}) {
    const size_t found = text.substr(half, most - half + 1).rfind(boundary);
    if (found != std::string_view::npos) return text.substr(0, half + found);
  }
  size_t end = most;
  while (end > most - 3 && is_continuation(text[end])) --end;
  return text.substr(0, end);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (size_t found = 0; (found = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result += text;
}

}  // namespace megalith

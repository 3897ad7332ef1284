#include "text/tokenizers/character_map.h"

#include <cstring>

#include "base/error.h"
#include "base/limits.h"
#include "text/utf8.h"

namespace megalith {
namespace {

constexpr uint32_t kIsLeaf = 1U << 31;
constexpr uint32_t kHasLeaf = 1U << 8;
constexpr uint32_t kLabel = kIsLeaf | 0xFF;

/// A longer grapheme is replaced character by character.
constexpr size_t kLongestWholeGrapheme = 5;

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

CharacterMap::CharacterMap(std::string_view bytes) {
  uint32_t trie_bytes = 0;
  if (bytes.size() >= 4) std::memcpy(&trie_bytes, bytes.data(), 4);
  if (trie_bytes > 0 && trie_bytes % 1024 == 0 && trie_bytes <= bytes.size() - 4) {
    units_.resize(trie_bytes / 4);
    std::memcpy(units_.data(), bytes.data() + 4, trie_bytes);
    replacements_ = bytes.substr(4 + trie_bytes);
  }
  if (!is_valid()) refuse("SentencePiece's rules of normalisation are damaged");
}

bool CharacterMap::is_valid() const {
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    if (unit > 0 && (units_[unit] & kIsLeaf) != 0) continue;
    if (children(unit) >= units_.size()) return false;
    if ((units_[unit] & kHasLeaf) == 0) continue;
    const size_t start = units_[children(unit)] & ~kIsLeaf;
    if (start >= replacements_.size() || is_continuation(replacements_[start])) return false;
    if (strnlen(&replacements_[start], kMaxReplacementBytes + 1) > kMaxReplacementBytes)
      return false;
  }
  return !units_.empty() && is_utf8(replacements_);
}

size_t CharacterMap::children(size_t unit) const {
  const uint32_t bits = units_[unit];
  return unit ^ (bits >> 10 << ((bits & 1U << 9) >> 6));
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  size_t unit = 0;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    unit = children(unit) ^ byte;
    if (byte == 0 || (units_[unit] & kLabel) != byte) break;
    if ((units_[unit] & kHasLeaf) != 0) return &replacements_[units_[children(unit)] & ~kIsLeaf];
  }
  return std::nullopt;
}

std::string CharacterMap::operator()(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const std::string_view grapheme = first_grapheme(text);
    text.remove_prefix(grapheme.size());
    if (const auto whole =
            grapheme.size() <= kLongestWholeGrapheme ? find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    for_each_character(grapheme, [&](std::string_view character) {
      result += find(character).value_or(character);
    });
  }
  return result;
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < group.size(); ++i)
      bits |= static_cast<uint8_t>(group[i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i)
      text += i <= group.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) refuse("a text in base 64 is damaged");
    bits = bits << 6 | value;
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    bytes += static_cast<char>(bits >> bit_count);
  }
  return bytes;
}

}  // namespace megalith

// The classes of characters that the patterns of tokenizers tell apart, and those of ASCII.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace megalith {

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

}  // namespace megalith

// The classes of characters that the split patterns tell apart, as Oniguruma defines them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace megalith {

/// kBeyondAscii is a kind of byte only.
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

/// The kind of one byte.
inline CharacterKind kind_at(std::string_view text, size_t place) {
  return place < text.size() ? kAsciiKinds[static_cast<uint8_t>(text[place])]
                             : CharacterKind::kEndOfText;
}

/// The first place from `place` on whose byte is not of this kind.
inline size_t skip_kind(std::string_view text, size_t place, CharacterKind kind) {
  while (place < text.size() && kind_at(text, place) == kind) ++place;
  return place;
}

struct KnownCharacter {
  CharacterKind kind;
  size_t end;
};

/// For a character beyond ASCII. Invalid UTF-8 gets some kind, and an end within the text.
KnownCharacter wide_character_at(std::string_view text, size_t place);

inline KnownCharacter character_at(std::string_view text, size_t place) {
  const CharacterKind kind = kind_at(text, place);
  if (kind == CharacterKind::kBeyondAscii) return wide_character_at(text, place);
  return {kind, place + 1};
}

}  // namespace megalith

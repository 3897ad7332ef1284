#include "text/gpt2_words.h"

#include <array>
#include <cstdint>

namespace megalith {
namespace {

constexpr std::string_view kExpression =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

enum class Kind : uint8_t { kLetter, kDigit, kSpace, kOther, kBeyondAscii };

constexpr Kind classify(int byte) {
  if (byte >= 0x80) return Kind::kBeyondAscii;
  if ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') return Kind::kLetter;
  if (byte >= '0' && byte <= '9') return Kind::kDigit;
  return byte == ' ' || (byte >= '\t' && byte <= '\r') ? Kind::kSpace : Kind::kOther;
}

constexpr std::array<Kind, 256> kKinds = [] {
  std::array<Kind, 256> kinds{};
  for (int byte = 0; byte < 256; ++byte) kinds[byte] = classify(byte);
  return kinds;
}();

size_t ascii_word_length(std::string_view text) {
  const auto kind_at = [&](size_t place) { return kKinds[static_cast<uint8_t>(text[place])]; };
  if (text[0] == '\'') return 0;
  size_t end = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const Kind kind = kind_at(end);
  if (kind == Kind::kBeyondAscii) return 0;
  while (end < text.size() && kind_at(end) == kind) ++end;
  if (end == text.size()) return end;
  if (kind_at(end) == Kind::kBeyondAscii) return 0;
  // The last of several spaces is left for the next word.
  return kind == Kind::kSpace && end > 1 ? end - 1 : end;
}

}  // namespace

Pattern gpt2_words() { return Pattern(kExpression, ascii_word_length); }

}  // namespace megalith

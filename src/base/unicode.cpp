#include "base/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace megalith {

ByteOrderMark find_byte_order_mark(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) return {Encoding::kUtf8, 3};
  if (start.starts_with("\xFF\xFE")) return {Encoding::kUtf16Little, 2};
  if (start.starts_with("\xFE\xFF")) return {Encoding::kUtf16Big, 2};
  return {};
}

size_t append_utf16(std::string_view bytes, Encoding encoding, std::string& utf8) {
  const size_t high_byte = encoding == Encoding::kUtf16Big ? 0 : 1;
  const auto unit_at = [&](size_t at) {
    return static_cast<uint8_t>(bytes[at + high_byte]) << 8 |
           static_cast<uint8_t>(bytes[at + 1 - high_byte]);
  };
  size_t used = 0;
  while (used + 2 <= bytes.size()) {
    int32_t character = unit_at(used);
    if ((character & 0xFC00) == 0xD800) {
      if (used + 4 > bytes.size()) break;
      if (const int32_t low = unit_at(used + 2); (low & 0xFC00) == 0xDC00) {
        character = 0x10000 + ((character & 0x3FF) << 10 | (low & 0x3FF));
        used += 2;
      }
    }
    used += 2;
    if (!utf8proc_codepoint_valid(character)) character = 0xFFFD;
    std::array<uint8_t, 4> encoded{};
    utf8.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(character, encoded.data()));
  }
  return used;
}

}  // namespace megalith

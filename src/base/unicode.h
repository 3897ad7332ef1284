// The encodings in which people save text files.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace megalith {

enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

struct ByteOrderMark {
  Encoding encoding = Encoding::kUtf8;
  size_t length = 0;
};

/// The mark with which a file starts; a file without one is UTF-8.
ByteOrderMark find_byte_order_mark(std::string_view start);

/// Appends UTF-16 text to `utf8` and returns how many bytes it used: a character that is cut off
/// at the end is left for the next call. A lone surrogate becomes U+FFFD.
size_t append_utf16(std::string_view bytes, Encoding encoding, std::string& utf8);

}  // namespace megalith

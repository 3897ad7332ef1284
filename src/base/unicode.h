// Text files are UTF-8, with or without a byte-order mark, or UTF-16 with one.
#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

namespace megalith {

inline constexpr std::string_view kUtf8Bom = "\uFEFF";
inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

inline bool has_utf16_bom(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

/// Converts a file to UTF-8 block by block, with iconv, which reads and drops the byte-order mark.
class Utf16Decoder {
 public:
  /// `name` is the file's name in error messages.
  explicit Utf16Decoder(std::string name);

  /// A block may end inside a character, unless it is the last. A lone surrogate becomes U+FFFD.
  std::string decode(std::string_view block, bool is_last);

 private:
  std::string name_;
  std::string pending_;
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter_{nullptr,
                                                                               iconv_close};
};

}  // namespace megalith

#include "text/libraries.h"

#include <fmt/format.h>
#include <oniguruma.h>
#include <utf8proc.h>
#include <zlib.h>
#include <zstd.h>

namespace megalith {

std::string text_libraries() {
  return fmt::format(
      "SentencePiece, Oniguruma {}, simdjson, utf8proc {} (Unicode {}), zlib {}, zstd {}",
      onig_version(), utf8proc_version(), utf8proc_unicode_version(), zlibVersion(),
      ZSTD_versionString());
}

}  // namespace megalith

#include "base/unicode.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace megalith {

Utf16Decoder::Utf16Decoder(std::string name) : name_(std::move(name)) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail("{} is UTF-16, which this host's iconv cannot read; save it as UTF-8", name_);
  converter_.reset(converter);
}

std::string Utf16Decoder::decode(std::string_view block, bool is_last) {
  pending_ += block;
  std::string text(pending_.size() / 2 * 3, '\0');
  char* in = pending_.data();
  char* out = text.data();
  size_t in_left = pending_.size();
  size_t out_left = text.size();
  while (iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ) {
    out = std::ranges::copy(kReplacementCharacter, out).out;
    out_left -= kReplacementCharacter.size();
    in += 2;
    in_left -= 2;
  }
  if (is_last && in_left > 0) refuse("{} ends in the middle of a UTF-16 character", name_);
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace megalith

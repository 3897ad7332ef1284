#include "text/tokenizers/character_kinds.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "text/tokenizers/pattern.h"

namespace megalith {
namespace {

class UnicodeKinds {
 public:
  UnicodeKinds() {
    for (char32_t code = 0; code < common_.size(); ++code) common_[code] = look_up(code);
  }

  CharacterKind of(char32_t code) const {
    return code < common_.size() ? common_[code] : look_up(code);
  }

 private:
  CharacterKind look_up(char32_t code) const {
    using enum CharacterKind;
    return is_letter_(code)  ? kLetter
           : is_digit_(code) ? kDigit
           : is_space_(code) ? kSpace
                             : kOther;
  }

  std::function<bool(char32_t)> is_letter_ = unicode_property("L");
  std::function<bool(char32_t)> is_digit_ = unicode_property("N");
  std::function<bool(char32_t)> is_space_ = unicode_property("Space");
  std::vector<CharacterKind> common_ = std::vector<CharacterKind>(0x10000);
};

}  // namespace

KnownCharacter wide_character_at(std::string_view text, size_t place) {
  static const UnicodeKinds kinds;
  const auto lead = static_cast<uint8_t>(text[place]);
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const size_t end = std::min(place + length, text.size());
  char32_t code = lead & (0x7F >> length);
  while (++place < end) code = code << 6 | (text[place] & 0x3F);
  return {kinds.of(code), end};
}

}  // namespace megalith

#include "text/tokenizers/normalizers.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

// Normalizers skip what they take to be stable, which must not include a part of any character.
TEST(UnicodeNormalizer, ComposesEveryCharacterFromItsParts) {
  using enum UnicodeForm;
  for (const auto& [composed, decomposed] : {std::pair{kNfc, kNfd}, {kNfkc, kNfkd}}) {
    const auto compose = unicode_normalizer(composed).rewrite;
    const auto decompose = unicode_normalizer(decomposed).rewrite;
    ASSERT_EQ(decompose("é한"), "e\u0301\u1112\u1161\u11AB");
    for (char32_t code = 0; code < 0x20000; code = code == 0xD7FF ? 0xE000 : code + 1) {
      const std::string text = "好" + to_utf8(code) + "好";
      ASSERT_EQ(compose(decompose(text)), compose(text)) << "code point " << uint32_t{code};
    }
  }
}

}  // namespace
}  // namespace megalith

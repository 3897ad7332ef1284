// The SIMD splitters cut any text where Oniguruma does.
#include <gtest/gtest.h>

#include <string>

#include "support/dice.h"
#include "support/word_splitting.h"

namespace megalith {
namespace {

/// Of each class that the patterns tell apart, in every length of UTF-8.
const std::vector<std::string> kSplitterPieces = {"a",      "Z",      "s",
                                                  "é",      "好",     "𝔘",
                                                  "7",      "٣",      "½",
                                                  "Ⅷ",      "𝟗",      " ",
                                                  " ",      "\t",     "\n",
                                                  "\r",     "\v",     "\u0085",
                                                  "\f",     "\u3000", ".",
                                                  "@",      "[",      "`",
                                                  "{",      "/",      ":",
                                                  "\x1F",   "\x7F",   "«",
                                                  "’",      "🙂",     "\u0301",
                                                  "'",      "'s",     "'T",
                                                  "'re",    "'vE",    "'ll",
                                                  "'Ll",    "'d",     "'m",
                                                  "'r",     "'ſ",     "'l",
                                                  "\b",     "\xE",    "!",
                                                  "\u00A0", "\u2028", std::string(1, '\0')};

std::string random_character(Dice& dice) {
  const int64_t code = dice.between(0, dice.one_of(std::array{0x7F, 0x7FF, 0xFFFF, 0x10FFFF}));
  return code >= 0xD800 && code <= 0xDFFF ? "?" : to_utf8(code);
}

/// Of a few kinds of pieces, so that they meet in every order, and with runs longer than a block.
std::string text_to_split(Dice& dice, int64_t most_pieces) {
  std::vector<std::string> pieces(dice.between(2, 12));
  for (std::string& piece : pieces) {
    piece = dice.between(0, 7) == 0 ? random_character(dice) : dice.one_of(kSplitterPieces);
  }
  std::string text;
  for (int64_t left = dice.between(1, most_pieces); left > 0; --left) {
    const std::string& piece = dice.one_of(pieces);
    for (int64_t run = dice.between(0, 40) == 0 ? dice.between(2, 140) : 1; run > 0; --run) {
      text += piece;
    }
  }
  return text;
}

class WordSplitter : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override { ASSERT_TRUE(both.has_splitter()); }

  void expect_same_words(const std::string& text) {
    if (HasFailure()) return;
    EXPECT_EQ(both.splitter_ends(text), both.engine_ends(text)) << testing::PrintToString(text);
  }

  SplitterAndEngine both{GetParam()};
};

TEST_P(WordSplitter, AgreesOnRandomUnicode) {
  for_seeds(3000, [&](Dice& dice) { expect_same_words(text_to_split(dice, 150)); });
  for_seeds(20, [&](Dice& dice) { expect_same_words(text_to_split(dice, 5000)); });
}

TEST_P(WordSplitter, AgreesWhereverABlockEnds) {
  for_seeds(600, [&](Dice& dice) {
    const std::string text = text_to_split(dice, 6) + dice.one_of(kSplitterPieces);
    const char filler = dice.one_of(std::string("a1. \n"));
    for (size_t length = 48; length <= 66; ++length) {
      expect_same_words("x " + std::string(length - 2, filler) + text);
    }
  });
}

// The case of a contraction is ignored by Unicode's rules, not by ASCII's.
TEST_P(WordSplitter, AgreesOnEachCommonCharacterInAContraction) {
  for (char32_t code = 0; code < 0x10000; code = code == 0xD7FF ? 0xE000 : code + 1) {
    expect_same_words(replace_all("a'#e'l#a'r#a b", "#", to_utf8(code)));
  }
}

TEST_P(WordSplitter, CoversInvalidBytesAndAgreesOnTheirRepair) {
  for_seeds(1000, [&](Dice& dice) {
    std::string bytes = text_to_split(dice, 100);
    for (int64_t left = dice.between(1, 20); left > 0; --left) {
      bytes[dice.between(0, std::ssize(bytes) - 1)] = static_cast<char>(dice.between(0x70, 0xFF));
    }
    bytes.resize(dice.between(1, std::ssize(bytes)));
    EXPECT_TRUE(both.covers(bytes)) << testing::PrintToString(bytes);
    expect_same_words(repair_utf8(bytes));
  });
}

INSTANTIATE_TEST_SUITE_P(, WordSplitter, testing::ValuesIn(SplitterAndEngine::kExpressions));

}  // namespace
}  // namespace megalith

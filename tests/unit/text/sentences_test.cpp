#include "text/corpus/preprocess.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

using Texts = std::vector<std::string_view>;

TEST(Sentences, EndAtStopsAndBlankLines) {
  EXPECT_EQ(split_sentences(" One.  \"Two?!\" Élan… 4 more\nlines\n \ntitle ", false),
            (Texts{"One.", "\"Two?!\"", "Élan…", "4 more\nlines", "title"}));
  EXPECT_EQ(split_sentences("你好。「再见！」好", false), (Texts{"你好。", "「再见！」", "好"}));
  EXPECT_EQ(split_sentences("So do I. I can't. No.", false),
            (Texts{"So do I.", "I can't.", "No."}));
  EXPECT_EQ(split_sentences(" \n", false), Texts{});
}

TEST(Sentences, GoOnThroughAbbreviationsAndNumbers) {
  const std::string_view text = "Mr. J. Smith of the U.S. Navy paid 3.50, i.e. Less... or so. été";
  EXPECT_EQ(split_sentences(text, false), Texts{text});
}

TEST(Sentences, KeepLineEndsOnRequest) {
  EXPECT_EQ(split_sentences("One. \n\n  Two. Three.\n", true),
            (Texts{"One. \n\n", "Two.", "Three.\n"}));
}

}  // namespace
}  // namespace megalith

#include "infer/text_stream.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

TEST(TextStream, HoldsACharacterBackUntilItIsWhole) {
  // In GPT-2's spelling, ids 1 to 3 are the bytes E2 82 AC of the euro sign.
  const auto tokenizer = load_tokenizer(
      TokenizerFiles{"GPT2BPETokenizer",
                     {{"vocab.json", R"({"a": 0, "â": 1, "Ĥ": 2, "¬": 3, "<|endoftext|>": 4})"},
                      {"merges.txt", "#version: 0.2\n"}}});
  TextStream stream(*tokenizer, {0, 0});
  EXPECT_EQ(stream.add(1), "");
  EXPECT_EQ(stream.add(2), "");
  EXPECT_EQ(stream.add(3), "€");
  EXPECT_EQ(stream.add(1), "");
  EXPECT_EQ(stream.add(0), "\uFFFDa");
  EXPECT_EQ(stream.add(1), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

}  // namespace
}  // namespace megalith

#include "infer/text_stream.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "text/utf8.h"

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

/// Byte-level, and remembers the most ids that it was given at once.
class CountingTokenizer : public Tokenizer {
 public:
  CountingTokenizer() : Tokenizer({}) {}

  std::unique_ptr<TextEncoder> make_encoder() const override { return nullptr; }
  FileContents hugging_face_files() const override { return {}; }

  mutable size_t most_ids = 0;

 protected:
  /// Like SentencePiece, it drops a leading space.
  std::string decode_bytes(std::span<const int32_t> ids) const override {
    most_ids = std::max(most_ids, ids.size());
    const std::string bytes(ids.begin(), ids.end());
    return bytes.substr(bytes.starts_with(' ') ? 1 : 0);
  }
};

TEST(TextStream, DecodesAFewTokensAtATimeToTheWholeText) {
  const CountingTokenizer tokenizer;
  std::string bytes;
  for (int turn = 0; turn < 100; ++turn) bytes += " a€  \xE2\x82 🙂" + std::string(turn, '\xFF');
  TextStream stream(tokenizer, {'a'});
  std::string text;
  for (const char byte : bytes) text += stream.add(byte);
  EXPECT_EQ(text + stream.finish(), repair_utf8(bytes));
  EXPECT_LE(tokenizer.most_ids, 32);
}

}  // namespace
}  // namespace megalith

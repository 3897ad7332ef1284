// What holds for the tokenizers with any text and any merges.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "support/dice.h"
#include "support/scratch_folder.h"
#include "text/tokenizers/sentencepiece_training.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {
namespace {

using Strings = std::vector<std::string>;

std::string random_text(Dice& dice, const Strings& pieces, int64_t most) {
  std::string text;
  for (int64_t left = dice.between(1, most); left > 0; --left) text += dice.one_of(pieces);
  return text;
}

const Strings kWordPieces = {"a", "b", "c", "ab", "'s", "7", ".", "é", "好", "🙂", "e\u0301"};
const Strings kAnyPieces = {"a",  "b", "c",  "ab",     " ",  "  ", "\n",  "\r\n",         "\t",
                            "'s", "7", "🙂", "\u00A0", "好", "\1", "<s>", "<|endoftext|>"};

/// GPT-2's kind, with random merges among a few bytes.
struct RandomMerges {
  explicit RandomMerges(Dice& dice) {
    for (int byte = 0; byte < 256; ++byte)
      ids[bytes_to_unicode(std::string(1, static_cast<char>(byte)))] = byte;
    Strings known = {"a", "b", "c", bytes_to_unicode(" ")};
    std::string lines;
    for (int tries = 0; tries < 40; ++tries) {
      const std::string left = dice.one_of(known);
      const std::string right = dice.one_of(known);
      if (left.size() + right.size() > 6 || !ids.emplace(left + right, ids.size()).second) continue;
      known.push_back(left + right);
      pairs.emplace_back(left, right);
      lines += fmt::format("{} {}\n", left, right);
    }
    ids.emplace("<|endoftext|>", ids.size());
    tokenizer = load_tokenizer(TokenizerFiles{
        "GPT2BPETokenizer", {{"vocab.json", to_json_line(ids)}, {"merges.txt", lines}}});
  }

  /// The definition: each merge in turn, from the left.
  std::vector<int32_t> merge_slowly(std::string_view letters) const {
    Strings parts;
    for (const char letter : letters) parts.emplace_back(1, letter);
    for (const auto& [left, right] : pairs) {
      for (size_t i = 0; i + 1 < parts.size(); ++i) {
        if (parts[i] != left || parts[i + 1] != right) continue;
        parts[i] += right;
        parts.erase(parts.begin() + static_cast<int64_t>(i) + 1);
      }
    }
    std::vector<int32_t> result(parts.size());
    std::ranges::transform(parts, result.begin(), [&](const auto& part) { return ids.at(part); });
    return result;
  }

  std::map<std::string, int32_t> ids;
  std::vector<std::pair<std::string, std::string>> pairs;
  std::unique_ptr<Tokenizer> tokenizer;
};

std::unique_ptr<Tokenizer> llama_of_random_text(Dice& dice) {
  const ScratchFolder folder;
  std::string text;
  for (int word = 0; word < 300; ++word) text += random_text(dice, kWordPieces, 4) + " ";
  write_file(folder / "text", text);
  train_tokenizer(
      {.corpus = {.paths = {folder / "text"}}, .output = folder / "model", .vocab_size = 300});
  return load_tokenizer(
      TokenizerSettings{.type = "GPTSentencePieceTokenizer", .model = folder / "model"});
}

/// WordPiece and Unigram, each with a few tokens.
std::unique_ptr<Tokenizer> word_tokenizer(bool is_word_piece) {
  if (is_word_piece) {
    return load_tokenizer(TokenizerFiles{
        "BertWordPieceLowerCase",
        {{"vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nab\n##a\n##b\n##bc\n.\n好"}}});
  }
  return load_tokenizer(TokenizerFiles{"HFTokenizer", {{"tokenizer.json", R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}, "model": {"unk_id": 0,
    "vocab": [["?", 0], ["▁", -1], ["a", -2], ["b", -2], ["ab", -3], ["▁a", -2.5], ["bc", -4]]}})"}}});
}

TEST(TokenizerProperty, MergingFollowsItsDefinition) {
  for_seeds(20, [](Dice& dice) {
    const RandomMerges merges(dice);
    for (int word = 0; word < 20; ++word) {
      const std::string letters = random_text(dice, {"a", "b", "c"}, 200);
      ASSERT_EQ(merges.tokenizer->encode(letters), merges.merge_slowly(letters)) << letters;
    }
  });
}

TEST(TokenizerProperty, DecodingUndoesEncoding) {
  for_seeds(4, [](Dice& dice) {
    for (const auto& tokenizer : {RandomMerges(dice).tokenizer, llama_of_random_text(dice)}) {
      for (int turn = 0; turn < 40; ++turn) {
        const std::string text = random_text(dice, kAnyPieces, 60);
        ASSERT_EQ(tokenizer->decode(tokenizer->encode(text)), text);
      }
    }
  });
}

// One encoder gets all the chunks, so its cache of words must not show either.
TEST(TokenizerProperty, CuttingATextBetweenWordsChangesNoId) {
  for_seeds(4, [](Dice& dice) {
    for (const auto& tokenizer : {RandomMerges(dice).tokenizer, llama_of_random_text(dice),
                                  word_tokenizer(true), word_tokenizer(false)}) {
      // SentencePiece puts a space before each chunk itself.
      const bool adds_space = tokenizer->files().type == "GPTSentencePieceTokenizer";
      const auto encoder = tokenizer->make_encoder();
      std::string whole;
      std::vector<int32_t> ids;
      for (int turn = 0; turn < 100; ++turn) {
        std::string chunk;
        for (int64_t words = dice.between(1, 5); words > 0; --words)
          chunk += " " + random_text(dice, kWordPieces, 4);
        encoder->append_ids(chunk.substr(adds_space ? 1 : 0), ids);
        whole += chunk;
      }
      ASSERT_EQ(ids, tokenizer->encode(whole.substr(adds_space ? 1 : 0)))
          << tokenizer->files().type;
    }
  });
}

}  // namespace
}  // namespace megalith

// Decoding and the forms of a tokenizer. The ids are compared with the reference libraries' in
// tests/cli/tokenization/test_tokenizer_ids.py.
#include "text/tokenizers/tokenizer.h"

#include <gtest/gtest.h>

#include "support/refusal.h"
#include "support/scratch_folder.h"
#include "text/tokenizers/sentencepiece_training.h"

namespace megalith {
namespace {

using Ids = std::vector<int32_t>;

TokenizerFiles gpt2_files(std::string vocabulary) {
  return {"GPT2BPETokenizer", {{"vocab.json", std::move(vocabulary)}, {"merges.txt", "Ġ a\r\n"}}};
}

std::unique_ptr<Tokenizer> train_llama(const ScratchFolder& folder) {
  write_file(folder / "text", "the cat sat on the mat, and the dog sat on the log");
  train_tokenizer(
      {.corpus = {.paths = {folder / "text"}}, .output = folder / "model", .vocab_size = 285});
  return load_tokenizer(TokenizerSettings{.type = "Llama2Tokenizer", .model = folder / "model"});
}

TEST(Tokenizer, DecodesBytesAndSurvivesBrokenIds) {
  const auto tokenizer =
      load_tokenizer(gpt2_files(R"({"a":0, "Ġ":1, "Ġa":2, "Ã":3, "©":4, "<|endoftext|>":6})"));
  EXPECT_EQ(tokenizer->size(), 7);
  EXPECT_EQ(tokenizer->encode("a aé<|endoftext|>"), (Ids{0, 2, 3, 4, 6}));
  EXPECT_EQ(tokenizer->decode(Ids{0, 2, 3, 4, 6}), "a aé<|endoftext|>");
  EXPECT_EQ(tokenizer->decode(Ids{3, 0, 5, 7, -100, 3}), "\uFFFDa\uFFFD\uFFFD\uFFFD\uFFFD");
}

TEST(Tokenizer, OnlyThePlainEncoderLeavesSpecialNamesAsText) {
  const auto tokenizer = load_tokenizer(TokenizerFiles{
      "BertWordPieceCase",
      {{"vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n[\n]\nMASK"}, {"extra_ids.txt", "1"}}});
  EXPECT_EQ(tokenizer->encode("[MASK][BOS]<extra_id_0>"), (Ids{4, 8, 10}));
  Ids ids;
  tokenizer->make_plain_encoder()->append_ids("[MASK]", ids);
  EXPECT_EQ(ids, (Ids{5, 7, 6}));
}

TEST(Tokenizer, DecodingUndoesEncoding) {
  const ScratchFolder folder;
  const auto tokenizer = train_llama(folder);
  for (const char* text : {"", " ", "the cat", "  two\n\tlines 🙂 ", "<s> as text"}) {
    EXPECT_EQ(tokenizer->encode(text).at(0), tokenizer->bos());
    EXPECT_EQ(tokenizer->decode(tokenizer->encode(text)), text);
  }
  EXPECT_EQ(tokenizer->decode(tokenizer->encode("a\xFF")), "a\uFFFD");
  EXPECT_EQ(tokenizer->decode(Ids{1, 2, 1, 285}), "</s><s>\uFFFD");
}

TEST(Tokenizer, AnEditedExportIsReadFromItsJson) {
  const ScratchFolder folder;
  const auto original = train_llama(folder);
  EXPECT_EQ(load_hugging_face_tokenizer(folder.path()), nullptr);
  for (const auto& [name, bytes] : original->hugging_face_files()) write_file(folder / name, bytes);
  EXPECT_EQ(load_hugging_face_tokenizer(folder.path())->files().type, "Llama2Tokenizer");

  write_file(folder / "tokenizer.json", read_file(folder / "tokenizer.json") + "\n");
  const auto edited = load_hugging_face_tokenizer(folder.path());
  EXPECT_EQ(edited->files().type, "HFTokenizer");
  EXPECT_EQ(edited->stamp(), original->stamp());
  EXPECT_EQ(edited->encode(" the dog</s> é"), original->encode(" the dog</s> é"));
  EXPECT_EQ(edited->decode(edited->encode(" the dog</s> é")), " the dog</s> é");
}

TEST(Tokenizer, FingerprintsTellEqualSizesApart) {
  const auto fingerprint = [](const char* vocabulary) {
    return load_tokenizer(gpt2_files(vocabulary))->fingerprint();
  };
  EXPECT_EQ(fingerprint(R"({"a":0, "Ġ":1, "Ġa":2})"), fingerprint(R"({"\u0120a":2,"a":0,"Ġ":1})"));
  EXPECT_NE(fingerprint(R"({"a":0, "Ġ":1, "Ġa":2})"), fingerprint(R"({"a":1, "Ġ":0, "Ġa":2})"));
}

TEST(Tokenizer, NullTokenizerIsRebuiltFromItsFiles) {
  const auto tokenizer = load_tokenizer(
      load_tokenizer(TokenizerSettings{.type = "NullTokenizer", .vocab_size = 10})->files());
  EXPECT_EQ(tokenizer->size(), 11);
  EXPECT_EQ(tokenizer->eod(), 10);
  EXPECT_EQ(tokenizer->decode(tokenizer->encode(" 3\n10 0")), "3 10 0");
  EXPECT_TRUE(tokenizer->hugging_face_files().empty());
}

TEST(Tokenizer, ASizeAloneIsNoTokenizerAndDamagedFilesAreRefused) {
  EXPECT_EQ(load_tokenizer(TokenizerSettings{.vocab_size = 10}), nullptr);
  EXPECT_TRUE(is_refused([] { load_tokenizer(TokenizerFiles{"Morse"}); }, {"Morse"}));
  EXPECT_TRUE(
      is_refused([] { load_tokenizer(TokenizerFiles{"HFTokenizer"}); }, {"tokenizer.json"}));
}

}  // namespace
}  // namespace megalith

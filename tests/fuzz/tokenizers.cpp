// The files of every kind of tokenizer, and encoding, decoding and export with what they built.
// The text to encode is one more file of the input.
#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "fuzz/fuzz.h"
#include "support/word_splitting.h"
#include "text/tokenizers/character_map.h"
#include "text/tokenizers/sentencepiece_model.h"
#include "text/tokenizers/tokenizer_kinds.h"
#include "text/utf8.h"

namespace megalith::fuzz {
namespace {

constexpr const char* kSampleText = " A ab's 12<s>é,\n[MASK]好 ";

void use(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids = tokenizer.encode(text);
  for (const int32_t id : ids) expect(id >= 0 && id < tokenizer.size(), "ids are the tokenizer's");
  ids.insert(ids.end(), {-1, 0, 1, 2, 3, INT32_MAX});
  expect(is_utf8(tokenizer.decode(ids)), "decoding gives UTF-8");
  tokenizer.roles();
  tokenizer.hugging_face_files();
}

/// One block of a trie, with the one rule that A becomes a.
std::string small_character_map() {
  std::array<uint32_t, 257> words{1024};
  uint32_t* units = &words[1];
  units[0] = 1 << 10;
  units[1 ^ 'A'] = (1 ^ 'A' ^ 2) << 10 | 1 << 8 | 'A';
  units[2] = 1U << 31;
  return std::string(reinterpret_cast<const char*>(words.data()), sizeof words) + 'a' + '\0';
}

std::string sentencepiece_model(SentencePieceModel::Algorithm algorithm, const std::string& map) {
  using enum SentencePieceModel::PieceType;
  std::string model;
  protozero::pbf_writer writer(model);
  float score = 0;
  for (const auto& [text, type] : {std::pair{"<unk>", kUnknown},
                                   {"<s>", kControl},
                                   {"</s>", kControl},
                                   {"▁a", kNormal},
                                   {"ab", kNormal},
                                   {"▁", kNormal},
                                   {"a", kNormal},
                                   {"b", kNormal}}) {
    protozero::pbf_writer piece(writer, 1);
    piece.add_string(1, text);
    piece.add_float(2, --score);
    piece.add_enum(3, static_cast<int>(type));
  }
  protozero::pbf_writer(writer, 2).add_enum(3, static_cast<int>(algorithm));
  protozero::pbf_writer normalizer(writer, 3);
  normalizer.add_string(2, map);
  normalizer.add_bool(4, !map.empty());
  normalizer.commit();
  return model;
}

/// As a checkpoint holds them. The first byte chooses the type.
void read_tokenizer_files(std::string_view input) {
  if (input.empty()) return;
  const std::vector<std::string> types = tokenizer_types();
  Files files = files_in(input);
  use(*load_tokenizer(TokenizerFiles{types[static_cast<uint8_t>(input[0]) % types.size()], files}),
      files["text"]);
}

std::string seed_of(const std::string& type, Files files) {
  const std::vector<std::string> types = tokenizer_types();
  files.emplace("text", kSampleText);
  return static_cast<char>(std::ranges::find(types, type) - types.begin()) + joined(files);
}

constexpr const char* kByteLevelJson = R"data({"normalizer": {"type": "NFC"},
"added_tokens": [{"id": 4, "content": "<s>", "special": true, "lstrip": true}],
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "Split",
"pattern": {"Regex": "(?i:'s)|[^\\s\\p{N}]+|\\s+(?!\\S)"}, "behavior": "Isolated"},
{"type": "ByteLevel"}]}, "decoder": {"type": "ByteLevel"},
"post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [4]}},
"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]}, "model":
{"vocab": {"a": 0, "b": 1, "ab": 2, "Ġ": 3}, "merges": [["a", "b"]], "ignore_merges": true}})data";

constexpr const char* kFallbackJson = R"({"normalizer": {"type": "Sequence", "normalizers": [
{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
"model": {"type": "BPE", "vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3, "<0x0A>": 4}, "merges": ["▁ a"],
"unk_token": "?", "fuse_unk": true, "byte_fallback": true}, "decoder": {"type": "Sequence", "decoders": [
{"type": "ByteFallback"}, {"type": "Replace", "pattern": {"Regex": "^▁"}, "content": " "},
{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})";

constexpr const char* kWordPieceJson = R"({"normalizer": {"type": "BertNormalizer"},
"pre_tokenizer": {"type": "Whitespace"}, "decoder": {"type": "WordPiece", "prefix": "##"},
"post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["?", 0]}, "model":
{"vocab": {"?": 0, "a": 1, "##b": 2}, "unk_token": "?", "max_input_chars_per_word": 9}})";

constexpr const char* kUnigramJson = R"({"normalizer": {"type": "Sequence", "normalizers": [
{"type": "Strip", "strip_left": true, "strip_right": true}, {"type": "NFKD"}, {"type": "StripAccents"},
{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}, {"type": "Lowercase"}]},
"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
"model": {"vocab": [["<unk>", 0], ["▁", -1.5], ["a", -2], ["▁ab", -3]], "unk_id": 0}})";

constexpr const char* kTokenizerConfig = R"({"bos_token": "<s>", "eos_token": {"content": "</s>"},
"added_tokens_decoder": {"9": {"content": "x y"}}, "additional_special_tokens": ["<mask>"]})";

constexpr const char* kWordList = "[PAD]\n[UNK]\r\n[CLS]\n[SEP]\n[MASK]\na\n##b\n";
constexpr const char* kPairs = "#version: 0.2\na b\n";
constexpr const char* kPairVocabulary =
    R"({"<s>":0,"<pad>":1,"</s>":2,"<unk>":3,"<mask>":4,"a":5,"b":6,"ab":7,"<|endoftext|>":8})";

Inputs tokenizer_file_seeds() {
  using enum SentencePieceModel::Algorithm;
  return {
      seed_of(kHuggingFaceType, {{kJsonFile, kByteLevelJson}}),
      seed_of(kHuggingFaceType, {{kJsonFile, kFallbackJson}, {kConfigFile, kTokenizerConfig}}),
      seed_of(kHuggingFaceType, {{kJsonFile, kWordPieceJson}}),
      seed_of(kHuggingFaceType, {{kJsonFile, kUnigramJson}}),
      seed_of(kGpt2Type, {{kVocabFile, kPairVocabulary}, {kMergesFile, kPairs}}),
      seed_of(kUncasedType, {{kWordListFile, kWordList}, {kExtraIdsFile, "2"}}),
      seed_of(kSmilesType,
              {{kWordListFile, "<PAD>\n?\n^\n&\n<MASK>\n<SEP>\nC\n[O-]"}, {"text", "CCl[O-]%12"}}),
      seed_of(kLlama2Type, {{kModelFile, sentencepiece_model(kBpe, "")}}),
      seed_of(kGptSentencePieceType, {{kModelFile, sentencepiece_model(kUnigram, "")}}),
      seed_of(kSentencePieceType, {{kModelFile, sentencepiece_model(kBpe, small_character_map())}}),
      seed_of(kNullType, {{kVocabSizeFile, "10"}, {"text", "1 10\n3"}})};
}

void read_tokenizer_folder(std::string_view input) {
  Files files = files_in(input);
  put(files);
  if (const auto tokenizer = load_hugging_face_tokenizer(".")) use(*tokenizer, files["text"]);
}

Inputs tokenizer_folder_seeds() {
  using enum SentencePieceModel::Algorithm;
  const std::string llama = sentencepiece_model(kBpe, "");
  Inputs seeds;
  for (Files files : std::initializer_list<Files>{
           load_tokenizer(TokenizerFiles{kLlama2Type, {{kModelFile, llama}}})->hugging_face_files(),
           {{kModelFile, llama}, {kConfigFile, R"({"add_bos_token": false})"}},
           {{"spiece.model", sentencepiece_model(kUnigram, small_character_map())},
            {kConfigFile, R"({"extra_ids": 2, "tokenizer_class": "T5Tokenizer"})"}},
           {{kWordListFile, kWordList},
            {"added_tokens.json", R"({"new": 7})"},
            {kSpecialTokensFile, R"({"pad_token": "[PAD]"})"}},
           {{kVocabFile, kPairVocabulary},
            {kMergesFile, kPairs},
            {"config.json", R"({"model_type": "bart"})"}}}) {
    files["text"] = kSampleText;
    seeds.push_back(joined(files));
  }
  return seeds;
}

void read_character_map(std::string_view input) {
  Files files = files_in(input);
  expect(is_utf8(CharacterMap(files["map"])(repair_utf8(files["text"]))), "a map keeps to UTF-8");
}

Inputs character_map_seeds() {
  return {joined({{"map", small_character_map()}, {"text", kSampleText}})};
}

void split_words(std::string_view input) {
  static std::vector<SplitterAndEngine> patterns(SplitterAndEngine::kExpressions.begin(),
                                                 SplitterAndEngine::kExpressions.end());
  const std::string text = repair_utf8(input);
  for (SplitterAndEngine& both : patterns) {
    expect(both.covers(input), "a splitter loses no byte");
    expect(both.splitter_ends(text) == both.engine_ends(text), "a splitter follows its pattern");
  }
}

Inputs word_seeds() {
  return {kSampleText,
          "We'LL pay  $1234567.\r\n\n \t’quoted’ it's\u00A0٣٤ 'ſ \n  x, and 🙂more words"};
}

void read_base64(std::string_view input) {
  expect(from_base64(to_base64(input)) == input, "base 64 gives its bytes back");
  from_base64(input);
}

Inputs base64_seeds() { return {"TWFuIQ=="}; }

}  // namespace

Subject tokenizer_parsers() {
  return {{'t', read_tokenizer_files, tokenizer_file_seeds},
          {'f', read_tokenizer_folder, tokenizer_folder_seeds},
          {'c', read_character_map, character_map_seeds},
          {'w', split_words, word_seeds},
          {'b', read_base64, base64_seeds}};
}

}  // namespace megalith::fuzz

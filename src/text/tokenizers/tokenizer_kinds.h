// What the implementations of Tokenizer share: the names of types and files, and a factory for each
// kind. The caller adds the files' location to error messages.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

inline constexpr const char* kGpt2Type = "GPT2BPETokenizer";
inline constexpr const char* kGptSentencePieceType = "GPTSentencePieceTokenizer";
inline constexpr const char* kSentencePieceType = "SentencePieceTokenizer";
inline constexpr const char* kLlama2Type = "Llama2Tokenizer";
inline constexpr const char* kHuggingFaceType = "HFTokenizer";
inline constexpr const char* kUncasedType = "BertWordPieceLowerCase";
inline constexpr const char* kCasedType = "BertWordPieceCase";
inline constexpr const char* kSmilesType = "SmilesTokenizer";
inline constexpr const char* kNullType = "NullTokenizer";

inline constexpr const char* kVocabFile = "vocab.json";
inline constexpr const char* kMergesFile = "merges.txt";
inline constexpr const char* kWordListFile = "vocab.txt";
inline constexpr const char* kModelFile = "tokenizer.model";
inline constexpr const char* kJsonFile = "tokenizer.json";
inline constexpr const char* kConfigFile = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
inline constexpr const char* kVocabSizeFile = "vocab_size.txt";
inline constexpr const char* kExtraIdsFile = "extra_ids.txt";

/// The key under which an exported tokenizer_config.json names the type of its tokenizer.model.
inline constexpr const char* kExportedTypeKey = "megalith_tokenizer_type";

/// HFTokenizer, and the types whose files can be put into its form.
std::unique_ptr<Tokenizer> make_pipeline_tokenizer(TokenizerFiles files);

/// The three types that read a SentencePiece model.
std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(TokenizerFiles files);

std::unique_ptr<Tokenizer> make_null_tokenizer(TokenizerFiles files);

/// The tokenizer of a Hugging Face model folder, or null if it has none.
std::unique_ptr<Tokenizer> load_tokenizer_folder(const Path& folder);

/// From a tokenizer.json, a folder, or a model's name in the local cache.
std::unique_ptr<Tokenizer> load_named_tokenizer(const Path& name);

/// Refuses if the file is absent.
const std::string& required_file(const TokenizerFiles& files, const char* name);

/// The object in a JSON file; an empty one if the file is absent.
Json optional_json(const TokenizerFiles& files, const std::string& name);

/// The sentinels that --vocab-extra-ids asked for.
std::vector<std::string> extra_tokens(const TokenizerFiles& files);

/// Runs `load`, and refuses JSON of the wrong shape.
std::unique_ptr<Tokenizer> checking_json(const std::function<std::unique_ptr<Tokenizer>()>& load);

}  // namespace megalith

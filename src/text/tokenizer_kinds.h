// What the implementations of Tokenizer share: the names of the types and of their files, and a
// function that builds each kind. Their refusals leave it to the caller to say where the files lie.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/tokenizer.h"

namespace megalith {

inline constexpr const char* kGpt2Type = "GPT2BPETokenizer";
inline constexpr const char* kGptSentencePieceType = "GPTSentencePieceTokenizer";
inline constexpr const char* kSentencePieceType = "SentencePieceTokenizer";
inline constexpr const char* kLlama2Type = "Llama2Tokenizer";
inline constexpr const char* kHuggingFaceType = "HFTokenizer";
inline constexpr const char* kNullType = "NullTokenizer";

inline constexpr const char* kVocabFile = "vocab.json";
inline constexpr const char* kMergesFile = "merges.txt";
inline constexpr const char* kModelFile = "tokenizer.model";
inline constexpr const char* kJsonFile = "tokenizer.json";
inline constexpr const char* kConfigFile = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
inline constexpr const char* kVocabSizeFile = "vocab_size.txt";

/// The key under which an exported tokenizer_config.json names the type of its tokenizer.model.
inline constexpr const char* kExportedTypeKey = "megalith_tokenizer_type";

/// GPT2BPETokenizer and HFTokenizer.
std::unique_ptr<Tokenizer> make_bpe_tokenizer(TokenizerFiles files);

/// The three types that read a SentencePiece model.
std::unique_ptr<Tokenizer> make_sentencepiece_tokenizer(TokenizerFiles files);

std::unique_ptr<Tokenizer> make_null_tokenizer(TokenizerFiles files);

/// Refuses if the file is absent.
const std::string& required_file(const TokenizerFiles& files, const std::string& name);

/// The object in a JSON file; an empty one if the file is absent.
Json optional_json(const TokenizerFiles& files, const std::string& name);

/// A special token, as an entry of `added_tokens` in tokenizer.json.
Json special_token_entry(std::string_view content, int32_t id);

/// Completes a tokenizer_config.json so that transformers takes the tokenizer.json beside it as it
/// is: the classes named after models rebuild it by rules of their own. A name may be empty.
std::string exported_config(Json config, std::string_view bos_name, std::string_view eos_name);

}  // namespace megalith

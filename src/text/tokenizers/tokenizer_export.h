// Writes the Hugging Face files of a tokenizer: tokenizer.json and its config.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// A special token, as an entry of `added_tokens`.
Json special_token_entry(std::string_view content, int32_t id);

/// The ids, all of them added tokens, that go before and after a text.
struct TemplateTokens {
  std::vector<int32_t> begin;
  std::vector<int32_t> end;
  bool has_token_types = false;  ///< Whether the model takes token_type_ids.
};

/// Gives a tokenizer.json the post-processor that adds them.
void set_post_processor(Json& document, const TemplateTokens& added);

/// Completes a tokenizer_config.json so that transformers takes the tokenizer.json beside it as it
/// is: the classes named after models rebuild it by rules of their own.
std::string exported_config(Json config, const TokenTable& tokens, const TokenRoles& roles,
                            bool has_token_types = false);

/// Changes the special tokens that the exported files add around a text to those of the model's
/// training samples. Megatron's tokenizers add none themselves.
void set_exported_template(FileContents& files, const TemplateTokens& added);

/// Beside a `qwen2` model AutoTokenizer takes Qwen2Tokenizer whatever class the config names, and
/// that class rebuilds any vocabulary by Qwen's rules. Only an `auto_map` stops it, so this adds
/// one to the result of hugging_face_files(), unless those are the tokenizer's own rules.
void prevent_qwen2_tokenizer(FileContents& files);

}  // namespace megalith

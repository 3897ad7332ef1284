// Converts older tokenizer formats to the equivalent tokenizer.json.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "text/tokenizers/normalizers.h"
#include "text/tokenizers/sentencepiece_model.h"

namespace megalith {

/// A WordPiece model of a file with one token on each line, whose number is its id. `specials`
/// starts with the token for unknown words; the file must have all of them. `appended` are further
/// special tokens, which get new ids where it lacks them.
Json word_list_json(std::string_view lines, std::span<const std::string> specials,
                    std::span<const std::string> appended);

/// BERT's vocab.txt, without special tokens around a text.
Json bert_json(std::string_view lines, const BertNormalizer& normalizer,
               std::span<const std::string> appended);

/// The same, with [CLS] and [SEP].
Json bert_json_with_template(std::string_view lines, const BertNormalizer& normalizer);

/// GPT-2's steps around a model that is left empty.
Json byte_level_json(bool prefixes_space);

/// BART's and RoBERTa's vocab.json and merges.txt.
Json roberta_json(const std::string& vocabulary, std::string_view merges, bool prefixes_space);

/// T5's spiece.model, whose sentinels count down from the last id.
Json t5_json(const SentencePieceModel& model, int64_t sentinels);

/// The built-in vocabulary, one token on each line.
std::string smiles_vocabulary();

/// The tokenizer.json of a vocabulary, and the tokenizer_config.json that names its special tokens.
Json smiles_json(std::string_view lines, std::span<const std::string> appended);
Json smiles_config();

}  // namespace megalith

// Trains a SentencePiece model like Llama's: BPE with byte fallback, digits one by one, and no
// normalisation, so that decoding gives the text back. The same input gives the same bytes.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"
#include "base/integers.h"
#include "text/corpus/corpus.h"

namespace megalith {

struct TokenizerTrainingSettings {
  CorpusSettings corpus;
  Path output;
  int64_t vocab_size = 0;
  bool allow_fewer = false;  ///< Whether a text too short for `vocab_size` gives a smaller model.
  int64_t sample_bytes = 64 * kMiB;  ///< Longer text is sampled uniformly, to bound memory.
};

/// Writes the model atomically, and returns a summary.
std::string train_tokenizer(const TokenizerTrainingSettings& settings);

}  // namespace megalith

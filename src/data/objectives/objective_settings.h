// What the samples of BERT, T5 and BART need to know of a vocabulary. A tokenizer fills in the
// roles for which it has tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace megalith {

/// What a sample teaches: GPT's, BERT's, T5's and BART's task.
enum class Objective { kNextToken, kMaskedTokens, kSpans, kInfilling };

/// True if samples are consecutive slices of the concatenated documents, as in causal language
/// modelling. Otherwise each sample is one passage of one document, corrupted by noise.
constexpr bool packs_documents(Objective objective) { return objective == Objective::kNextToken; }

/// What BERT's sentence head learns: whether two segments were swapped, or whether the second comes
/// from another document.
enum class SentenceTask { kNone, kOrder, kNext };

/// What is hidden as one piece. MegaMolBART's spans have lengths in tokens, which may be 0.
enum class Masking { kSpan, kWholeWord, kToken, kMegaMolBart };

/// How the samples of BERT, T5 and BART are cut and damaged.
struct NoiseSettings {
  SentenceTask sentence_task = SentenceTask::kNone;
  Masking masking = Masking::kSpan;
  double mask_probability = 0.15;
  std::optional<int64_t> max_masked;
  double short_probability = 0.1;
  double delete_probability = 0;  ///< Of each of BART's masks.
  double mean_span = 3;           ///< MegaMolBART's.
};

/// The special tokens that objectives use. A tokenizer fills in those that it has.
struct TokenRoles {
  std::optional<int32_t> pad;
  std::optional<int32_t> cls;
  std::optional<int32_t> sep;
  std::optional<int32_t> mask;
  std::optional<int32_t> bos;
  std::optional<int32_t> eos;
  std::vector<int32_t> sentinels;  ///< <extra_id_0>, <extra_id_1> and so on.

  /// By id, whether a token goes on with the word before it. If empty, each token is a word.
  std::vector<bool> continues_word;

  /// What a decoder reads first. Google's T5 has no begin token, and starts with padding.
  std::optional<int32_t> decoder_start() const { return bos ? bos : pad; }
};

}  // namespace megalith

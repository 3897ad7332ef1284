// The pretraining objectives and their settings. Only this folder tells objectives apart: other
// code asks packs_documents() and the functions of objective.h.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace megalith {

/// The pretraining tasks of GPT, BERT, T5 and BART.
enum class Objective { kNextToken, kMaskedTokens, kSpans, kInfilling };

/// True if samples are consecutive slices of the concatenated documents, as in causal language
/// modelling. Otherwise each sample is one passage of one document, corrupted by noise.
constexpr bool packs_documents(Objective objective) { return objective == Objective::kNextToken; }

/// True if an encoder reads the corrupted text, and a decoder predicts the targets.
constexpr bool has_source(Objective objective) {
  return objective == Objective::kSpans || objective == Objective::kInfilling;
}

/// True if the model predicts hidden tokens in their places, and so cannot generate new ones.
constexpr bool predicts_in_place(Objective objective) {
  return objective == Objective::kMaskedTokens;
}

/// True if the target is the whole clean text, so that noise may also delete tokens or mask none.
constexpr bool restores_text(Objective objective) { return objective == Objective::kInfilling; }

/// What BERT's sentence head learns: whether two segments were swapped, or whether the second comes
/// from another document.
enum class SentenceTask { kNone, kOrder, kNext };

/// The unit of masking. MegaMolBART's span lengths are in tokens, and may be 0.
enum class Masking { kSpan, kWholeWord, kToken, kMegaMolBart };

/// How the samples of BERT, T5 and BART are truncated and corrupted.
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

  /// By id, whether a token continues the previous word. If empty, each token is a word.
  std::vector<bool> continues_word;

  /// The decoder's first input. Google's T5 has no BOS token, and starts with padding.
  std::optional<int32_t> decoder_start() const { return bos ? bos : pad; }
};

/// Google's T5 vocabulary has no begin token, and its encoder's input ends with the end token.
inline bool ends_source_with_eos(Objective objective, const TokenRoles& roles) {
  return objective == Objective::kSpans && !roles.bos && roles.eos;
}

}  // namespace megalith

// What each objective needs of the tokenizer, the lengths and the data, and how large its samples
// can be.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/files/token_file.h"
#include "data/numpy_random.h"

namespace megalith {

/// The maximum number of uncorrupted text tokens in a sample.
int64_t max_text_length(const DataSettings& settings);

/// Refuses a tokenizer without the special tokens of the objective, and lengths that leave no room.
void check_objective(const DataSettings& settings);

/// Warnings if a typical sample cannot mask as many tokens as requested.
std::vector<std::string> objective_warnings(const DataSettings& settings);

/// 2 for BERT's sentence task, else 1.
int64_t min_sentences(const DataSettings& settings);

/// Whether Megatron shortens a long sample by dropping its end. Otherwise it drops tokens from both
/// ends at random.
bool truncates_at_end(const DataSettings& settings);

/// Whether Megatron makes samples of the document with these sequences.
bool megatron_uses(const TokenFile& file, Extent document, const DataSettings& settings);

/// If these non-empty sequences yield no sample, the reason and how to fix it.
std::optional<std::string> why_unusable(const TokenFile& file, Extent sequences,
                                        const DataSettings& settings);

/// Dummy samples with the largest possible number of tokens and targets. It uses the objective, the
/// lengths and the noise settings, but no tokenizer.
HostBatch largest_micro_batch(const DataSettings& settings, int64_t samples);

/// One token without a target, for a rank that must make a pass and has no sample.
HostBatch idle_micro_batch(const DataSettings& settings);

/// At least one token and at most max_text_length() in all.
struct CleanText {
  std::vector<int64_t> first;
  std::vector<int64_t> second;  ///< For BERT's sentence task alone.
  int64_t sentence_label = 0;
  /// In the `megatron` order, whose budget of masks also depends on it.
  std::optional<int64_t> target_length;
};

/// Corrupts `text` and appends it as a sample. It masks no more than the decoder length and the
/// sentinels allow.
void append_noisy(const CleanText& text, const DataSettings& settings, NumpyRandom& random,
                  int64_t sample_number, HostBatch& batch);

}  // namespace megalith

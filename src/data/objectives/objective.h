// What each objective needs of the tokenizer, the lengths and the data, and how large its samples
// can be.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/files/token_file.h"

namespace megalith {

/// The most tokens of clean text in a sample.
int64_t text_room(const DataSettings& settings);

/// Refuses a tokenizer without the special tokens of the objective, and lengths that leave no room.
void check_objective(const DataSettings& settings);

/// Lines for the user if a typical sample cannot hide as much as was asked.
std::vector<std::string> objective_warnings(const DataSettings& settings);

/// 2 for BERT's sentence task, else 1.
int64_t fewest_sentences(const DataSettings& settings);

/// Whether Megatron makes samples of the document with these sequences.
bool megatron_uses(const TokenFile& file, Extent document, const DataSettings& settings);

/// Why sequences that hold some tokens give no sample, and a way out; nothing if they give one.
std::optional<std::string> lack_of(const TokenFile& file, Extent sequences,
                                   const DataSettings& settings);

/// Made-up samples with as many tokens and targets as real ones can have. It needs the objective,
/// the lengths and the noise of `settings`, and no tokenizer.
HostBatch largest_micro_batch(const DataSettings& settings, int64_t samples);

/// One token without a target, for a rank that must make a pass and has no sample.
HostBatch idle_micro_batch(const DataSettings& settings);

}  // namespace megalith

// Samples of conversations, from a token file that has a loss mask. Each sequence of the file is a
// conversation, and is never cut.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/batch.h"
#include "data/files/token_file.h"

namespace megalith {

/// Whether a conversation with these tokens is used.
inline bool fits_a_sample(Extent tokens, const DataSettings& settings) {
  return tokens.count > 0 && tokens.count <= settings.seq_length;
}

/// Adds one sample, without padding. Each conversation is a segment of its own, with positions from
/// 0, and only the tokens that the mask selects are labels.
void append_conversations(const TokenFile& file, std::span<const Extent> conversations,
                          const DataSettings& settings, int64_t sample_number, HostBatch& batch);

/// Refuses settings with which conversations cannot be learnt.
void check_conversation_settings(const TokenFile& file, const DataSettings& settings);

/// For sequences of which none fits a sample, the reason and how to fix it.
std::optional<std::string> why_none_fits(const TokenFile& file, Extent sequences,
                                         const DataSettings& settings);

/// Counts the conversations that are too long, if there are any.
std::optional<std::string> long_conversations_warning(const TokenFile& file,
                                                      const DataSettings& settings);

}  // namespace megalith

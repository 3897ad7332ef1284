#include "data/objectives/conversations.h"

#include <algorithm>

#include "base/error.h"

namespace megalith {

void append_conversations(const TokenFile& file, std::span<const Extent> conversations,
                          const DataSettings& settings, int64_t sample_number, HostBatch& batch) {
  ++batch.samples;
  for (int64_t offset = 0; const Extent tokens : conversations) {
    const std::vector<int64_t> ids = file.ids_of(tokens, settings.vocabulary_size);
    const std::vector<int64_t> mask = file.loss_mask()->ids_of(tokens, 2);
    for (int64_t i = 0; i < tokens.count; ++i) {
      const bool has_target = i + 1 < tokens.count && mask[i + 1] == 1;
      batch.tokens.push_back(ids[i]);
      batch.labels.push_back(has_target ? ids[i + 1] : kNoLabel);
      batch.targets += has_target ? 1 : 0;
      batch.positions.push_back(i);
      batch.origins.insert(batch.origins.end(), {sample_number, offset++});
    }
    batch.offsets.push_back(std::ssize(batch.tokens));
  }
  file.check_unchanged();
}

void check_conversation_settings(const TokenFile& file, const DataSettings& settings) {
  if (!packs_documents(settings.objective)) {
    refuse("{} holds conversations, which only a decoder (--model gpt) can learn",
           file.prefix().string());
  }
  if (settings.order == DataOrder::kMegatron) {
    refuse(
        "{} holds conversations, which Megatron's order would cut and join; use --data-order "
        "stream",
        file.prefix().string());
  }
}

std::optional<std::string> why_none_fits(const TokenFile& file, Extent sequences,
                                         const DataSettings& settings) {
  int64_t shortest = INT64_MAX;
  for (int64_t sequence = sequences.first; sequence < sequences.end(); ++sequence) {
    const Extent tokens = file.tokens_of({sequence, 1});
    if (fits_a_sample(tokens, settings)) return std::nullopt;
    shortest = std::min(shortest, tokens.count);
  }
  return fmt::format(
      "no conversation that fits --seq-length {}: all {} are too long, and the shortest has {} "
      "tokens",
      settings.seq_length, sequences.count, shortest);
}

std::optional<std::string> long_conversations_warning(const TokenFile& file,
                                                      const DataSettings& settings) {
  int64_t count = 0;
  int64_t longest = 0;
  for (int64_t sequence = 0; sequence < file.sequence_count(); ++sequence) {
    const int64_t length = file.length_of(sequence);
    count += length > settings.seq_length ? 1 : 0;
    longest = std::max(longest, length);
  }
  if (count == 0) return std::nullopt;
  return fmt::format(
      "{} of the {} conversations in {} are too long for --seq-length {} and are left out; the "
      "longest has {} tokens",
      count, file.sequence_count(), file.prefix().string(), settings.seq_length, longest);
}

}  // namespace megalith

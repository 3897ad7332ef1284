// Batch sizes, and samples packed into batches on the host.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/curriculum.h"
#include "data/data_settings.h"
#include "data/order/data_position.h"

namespace megalith {

/// Megatron's ramp-up: the batch grows from `start` by `step` at even intervals, and is full once
/// `samples` have been consumed.
struct BatchRamp {
  int64_t start = 0;
  int64_t step = 0;
  int64_t samples = 0;
};

/// An entry of Megatron-LM's step schedule: the batch has `size` once `samples` are consumed.
struct BatchStep {
  int64_t samples = 0;
  int64_t size = 0;
};

struct BatchSizes {
  int64_t global = 0;
  int64_t micro = 0;
  int64_t data_ranks = 1;  ///< The data-parallel size.
  std::optional<BatchRamp> ramp;
  /// The ranks take micro-batches in turn, so that the same ones meet in an expert-parallel group
  /// on any number of ranks. Otherwise a rank's are consecutive.
  bool is_round_robin = false;
  std::vector<BatchStep> steps;  ///< In order, from 0 samples. The last has the size `global`.
  std::optional<Curriculum> curriculum;

  /// Without the schedules of the batch size and the sequence length, as in validation.
  BatchSizes in_full() const { return {global, micro, data_ranks, {}, is_round_robin}; }

  /// The size of the global batch that follows `consumed` samples.
  int64_t after(int64_t consumed) const;

  /// How many whole global batches follow `consumed` samples, within `total` samples in all.
  int64_t batches_between(int64_t consumed, int64_t total) const;
};

/// The label of a position that has no target.
inline constexpr int64_t kNoLabel = -100;

/// Packed sequences, without padding.
struct PackedTokens {
  std::vector<int64_t> tokens;     // [tokens]
  std::vector<int64_t> positions;  // [tokens]
  /// [tokens, 2]: the sample's number in its stream and the token's offset in the sample.
  std::vector<int64_t> origins;
  /// [segments + 1]: the boundaries of attention, like FlashAttention's cu_seqlens.
  std::vector<int64_t> offsets = {0};

  /// Adds a whole sample as one segment. It must not be empty.
  void add_segment(std::span<const int64_t> ids, int64_t sample_number);

  bool operator==(const PackedTokens&) const = default;
};

/// One micro-batch. The inherited tokens are those at which the model predicts: all tokens for GPT
/// and BERT, and the decoder's for T5 and BART.
struct HostBatch : PackedTokens {
  std::vector<int64_t> labels;           // [tokens]
  std::vector<int64_t> token_types;      // [tokens], for BERT alone
  std::vector<int64_t> sentence_labels;  // [samples], for BERT with its sentence head alone
  PackedTokens source;                   // The encoder's, with a segment for each sample.
  int64_t samples = 0;
  int64_t targets = 0;  ///< How many labels are not kNoLabel.

  /// Empties the batch and keeps its memory.
  void clear();

  /// Adds a sample whose inputs are all of `text` but the last token, and whose labels are all but
  /// the first.
  void append(std::span<const int64_t> text, int64_t sample_number, std::optional<int64_t> eod,
              EodRules rules);

  bool operator==(const HostBatch&) const = default;
};

/// The samples of one update, as one rank sees them.
struct GlobalBatch {
  std::vector<HostBatch> micro_batches;  ///< This rank's.
  int64_t targets = 0;                   ///< In those micro-batches.
  int64_t samples = 0;                   ///< Of all ranks.
  /// Of all ranks, with each sample at full length or at that of the curriculum.
  int64_t tokens = 0;
  /// The data position after this batch.
  DataPosition position;
  std::optional<int64_t> curriculum_length;
};

}  // namespace megalith

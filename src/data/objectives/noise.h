// Turns clean text into a sample of BERT, T5 or BART. docs/reference/models.md shows each.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/batch.h"
#include "data/order/numpy_random.h"

namespace megalith {

/// At least one token and at most text_room() in all.
struct CleanText {
  std::vector<int64_t> first;
  std::vector<int64_t> second;  ///< For BERT's sentence task alone.
  int64_t sentence_label = 0;
  /// In the `megatron` order, whose budget of masks also depends on it.
  std::optional<int64_t> target_length;
};

/// Hides no more than the decoder and the sentinels have room for.
void append_noisy(const CleanText& text, const DataSettings& settings, NumpyRandom& random,
                  int64_t sample_number, HostBatch& batch);

}  // namespace megalith

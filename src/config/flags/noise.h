// The flags that shape the samples of BERT, T5 and BART.
#pragma once

#include <optional>

#include "config/options/options.h"
#include "data/data_settings.h"

namespace megalith {

struct NoiseFlags {
  std::optional<int64_t> decoder_length;
  std::optional<double> mask_probability;
  NoiseSettings noise{.sentence_task = SentenceTask::kOrder};
};

void add_noise_flags(Options& options, NoiseFlags& flags);

/// Sets the masking and the decoder's length, and reports the flags that have no effect. The
/// objective, the order and the sequence length must already be set.
void set_noise(const Options& options, const NoiseFlags& flags, bool has_sentence_head,
               DataSettings& data);

}  // namespace megalith

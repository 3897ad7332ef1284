// The flags that trade time for memory, in both of Megatron's spellings.
#pragma once

#include "config/flags/long_sequence.h"
#include "config/options/options.h"
#include "pipeline/layout.h"

namespace megalith {

/// The flags' values as they were typed.
struct RecomputeFlags {
  Recomputation settings;
  bool full = false;
  int64_t full_layers = 1;
  bool selective = false;
  LongSequenceFlags long_sequences;
};

void add_recompute_flags(Options& options, RecomputeFlags& flags);

Recomputation to_recomputation(const Options& options, const RecomputeFlags& flags);

}  // namespace megalith

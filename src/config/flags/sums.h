// The flags that choose how gradients are summed over micro-batches and ranks.
#pragma once

#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

struct SumFlags {
  bool are_reproducible = false;
  bool are_sent_in_bf16 = false;
};

/// Adds them to the current section.
void add_sum_flags(Options& options, SumFlags& flags);

/// Refuses what would keep sums from being reproducible. The job's layout, batch sizes and loop
/// must already be set.
void set_sums(const Options& options, const SumFlags& flags, Job& job);

}  // namespace megalith

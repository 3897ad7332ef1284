// The flags of the guard against loss spikes.
#pragma once

#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

void add_spike_flags(Options& options, SpikeRule& rule);

/// Turns the guard off in a job that does not train, and refuses one that could not roll back.
void settle_spike_rule(const Options& options, Job& job);

}  // namespace megalith

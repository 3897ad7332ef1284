// The flags of the training loop: when it saves, evaluates and stops, and loss spike detection.
#pragma once

#include "config/flags/batch.h"
#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

void add_spike_flags(Options& options, SpikeRule& rule);

/// Turns the guard off in a job that does not train, and refuses one that could not roll back.
void settle_spike_rule(const Options& options, Job& job);

/// The flags' values as they were typed.
struct RunFlags {
  LoopSettings loop;
  Retention retention;
  MonitorSettings monitor;
  bool saves_optimizer = true;
  bool saves_in_background = true;
  bool checks_memory = true;
  std::vector<std::string> skipped_ranges;
};

void add_run_flags(Options& options, RunFlags& flags);

/// Sets the loop and the outputs of a job that has everything else.
void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job);

}  // namespace megalith

// The flags of the training loop: when it saves, evaluates and stops, and loss spike detection.
#pragma once

#include "config/flags/batch.h"
#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

struct RunFlags {
  LoopSettings loop;
  MonitorSettings monitor;
  bool checks_memory = true;
  std::vector<std::string> skipped_ranges;
};

void add_run_flags(Options& options, RunFlags& flags);

/// Sets the loop and monitor settings. The rest of the job must already be set.
void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job);

}  // namespace megalith

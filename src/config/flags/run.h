// The flags of the training loop: when it saves, evaluates and stops, loss spike detection, and the
// learning-rate finder.
#pragma once

#include "config/flags/batch.h"
#include "config/options/options.h"
#include "monitor/monitor_settings.h"
#include "train/job.h"

namespace megalith {

struct RunFlags {
  bool finds_lr = false;
  LoopSettings loop;
  MonitorSettings monitor;
  bool checks_memory = true;
  bool prints_settings = false;
  std::vector<std::string> skipped_ranges;
  std::vector<std::string> tasks;
};

void add_run_flags(Options& options, RunFlags& flags);

/// Sets the loop and monitor settings. The rest of the job must already be set.
void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job);

}  // namespace megalith

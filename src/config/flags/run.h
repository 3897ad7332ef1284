// The flags of the training loop: when it saves, evaluates and stops, loss spike detection, and its
// logs, metrics, profiles, TensorBoard and Weights & Biases.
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

void add_monitor_flags(Options& options, MonitorSettings& flags);

/// Fills in the defaults that come from the environment and the --save folder, which may be empty.
MonitorSettings to_monitor_settings(const Options& options, MonitorSettings flags,
                                    const Path& save_folder);

/// Applies base/output.h's overwrite rule to the run's logs and profiles. The rank that writes them
/// calls it before the run starts. With --overwrite, an unrelated file at a log's path is
/// truncated. TensorBoard is exempt, since each job writes a new event file.
void claim_run_outputs(MonitorSettings& settings);

}  // namespace megalith

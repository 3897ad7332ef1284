// The flags that say when a run validates, saves and pauses, and what it reports.
#pragma once

#include "config/flags/batch.h"
#include "config/options/options.h"
#include "train/job.h"

namespace megalith {

/// The flags' values as they were typed.
struct RunFlags {
  Timetable timetable;
  Retention retention;
  MonitorSettings monitor;
  bool saves_optimizer = true;
  bool saves_in_background = true;
  bool checks_memory = true;
  std::vector<std::string> skipped_ranges;
};

void add_run_flags(Options& options, RunFlags& flags);

/// Sets the timetable and the outputs of a job that has everything else.
void set_run(const Options& options, const RunFlags& flags, const BatchFlags& length, Job& job);

}  // namespace megalith

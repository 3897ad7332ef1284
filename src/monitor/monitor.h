// Sends what a run reports to the log, the metrics file, the dashboards and the progress bar. Only
// one rank has a Monitor. A failing sink never stops the run.
#pragma once

#include <optional>
#include <string_view>

#include "monitor/dashboards.h"
#include "monitor/log_lines.h"
#include "monitor/metrics_file.h"
#include "monitor/progress_bar.h"
#include "monitor/records.h"

namespace megalith {

class Monitor {
 public:
  Monitor(const MonitorSettings& settings, const RunInfo& run, const RunStart& start);

  void print(std::string_view line);
  void add(const IterationRecord& record);
  void add(const EvaluationRecord& record);
  void add(const TaskRecord& record);

  /// Rewinds the charts to the rollback checkpoint, as for a job that resumes there.
  void add(const SpikeRecord& record);

  /// Call these after add() of their iteration.
  void add(const JobTimes& times);
  void add(const LayerNormsRecord& record);
  void add(const DiagnosisRecord& record);

  /// Prints a log line if the job was too short for one.
  void end_training();

  /// `reason` says why the run paused or failed.
  void end(RunStatus status, std::string_view reason);

 private:
  void print_deepspeed_lines(const IterationRecord& record);
  void report_profile(const IterationRecord& record);

  MonitorSettings settings_;
  RunInfo run_;
  RunStart start_;
  int64_t iteration_;
  int64_t iterations_run_ = 0;
  bool has_logged_ = false;
  IterationLine line_;
  ProgressBar bar_;
  std::optional<MetricsFile> metrics_;
  // Last, so that a refused metrics file leaves nothing behind.
  std::optional<Dashboards> dashboards_;
};

}  // namespace megalith

// Everything that a run reports, and where: Megatron's lines to standard output, the metrics file,
// and the progress bar. A sink that fails never stops the run.
#pragma once

#include <optional>
#include <string_view>

#include "monitor/log_lines.h"
#include "monitor/metrics_file.h"
#include "monitor/monitor_settings.h"
#include "monitor/progress_bar.h"

namespace megalith {

class Monitor {
 public:
  /// The run stands at `iteration`. All ranks but one are silent: they print and write nothing.
  Monitor(const MonitorSettings& settings, const RunShape& run, int64_t iteration, bool is_silent);

  void print(std::string_view line);
  void add(const IterationRecord& record);
  void add(const EvaluationRecord& record);
  void end(RunStatus status, std::string_view reason = {});

 private:
  bool is_silent_;
  int64_t log_interval_;
  int64_t iteration_;
  IterationLine line_;
  ProgressBar bar_;
  std::optional<MetricsFile> metrics_;
};

}  // namespace megalith

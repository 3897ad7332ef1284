// Log lines in exactly Megatron-DeepSpeed's format, for the scripts and dashboards that parse them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "monitor/layer_records.h"
#include "monitor/monitor_settings.h"
#include "monitor/records.h"

namespace megalith {

/// Accumulates iterations, and formats their averages as one log line.
class IterationLine {
 public:
  explicit IterationLine(RunInfo run) : run_(std::move(run)) {}

  void add(const IterationRecord& record);

  double seconds_per_iteration() const;

  /// The line for the iterations that were added since the last one.
  std::string take();

 private:
  struct Totals {
    int64_t iterations = 0;
    int64_t skipped = 0;
    int64_t not_finite = 0;
    int64_t samples = 0;
    int64_t tokens = 0;
    std::vector<NamedValue> losses;  // Of the iterations that were not skipped.
    double model_flops = 0;
    double seconds = 0;
  };

  RunInfo run_;
  Totals totals_;
  IterationRecord last_;
};

/// Megatron's validation line between two rows of dashes. A single corpus gets a different line, so
/// that scripts which look for Megatron's do not match it.
std::string evaluation_lines(const EvaluationRecord& record);

/// "acc: 0.25000 | acc_norm: 0.50000 | items: 4"
std::string task_metrics_text(const TaskRecord& record);

std::string spike_lines(const SpikeRecord& record);
std::string diagnosis_lines(const DiagnosisRecord& record);

std::string memory_line(int64_t rank, int64_t iteration, int64_t allocated_bytes,
                        int64_t peak_bytes, int64_t reserved_bytes);

/// The shortest text that reads back as the number, as Python prints it.
std::string python_float(double number);

/// "[event] datetime: 2025-01-31 12:00:00"
std::string milestone_line(std::string_view event);

// The lines that DeepSpeed's engine prints in addition to Megatron's.

/// "[Rank 0] step=1, skipped=0, lr=[...], mom=[...]"
std::string deepspeed_progress_line(const RunInfo& run, const IterationRecord& record);

struct BreakdownPart {
  std::string_view label;  ///< In the line.
  std::string_view tag;    ///< In charts.
  double milliseconds;
};

std::array<BreakdownPart, 5> breakdown_of(const PhaseTimes& phases);
std::string breakdown_line(const PhaseTimes& phases);

/// The FLOP profiler's report on one iteration.
std::string profile_lines(const RunInfo& run, const IterationRecord& record);

// Megatron's timers: the phases under its names, over all ranks.

struct TimerReading {
  std::string name;
  Phase phase;
};

/// The timers of that level and below which ran on any rank.
std::vector<TimerReading> read_timers(int64_t level, const JobTimes& times);

/// Megatron's table; then, with several ranks, a line that names the slowest.
std::string timer_lines(const TimerSettings& settings, const JobTimes& times);

}  // namespace megalith

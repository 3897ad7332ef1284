// Megatron-DeepSpeed's log lines, to the letter, for the scripts and dashboards that parse them.
#pragma once

#include <string>
#include <string_view>

#include "monitor/records.h"

namespace megalith {

/// What the iteration line needs to know of the run.
struct RunShape {
  int64_t iterations = 0;
  int64_t seq_length = 0;
  double flops_per_token = 0;  ///< As Megatron counts them.
  int64_t ranks = 1;
};

/// Gathers iterations, and sums them up in a line.
class IterationLine {
 public:
  explicit IterationLine(const RunShape& run) : run_(run) {}

  void add(const IterationRecord& record);

  /// The line for the iterations that were added since the last one.
  std::string take();

 private:
  struct Totals {
    int64_t iterations = 0;
    int64_t skipped = 0;
    int64_t not_finite = 0;
    int64_t samples = 0;
    std::vector<NamedLoss> losses;  // Of the iterations that were not skipped.
    double seconds = 0;
  };

  RunShape run_;
  Totals totals_;
  IterationRecord last_;
};

/// Three lines: the result between two rules.
std::string evaluation_lines(const EvaluationRecord& record);

/// "[event] datetime: 2025-01-31 12:00:00"
std::string milestone_line(std::string_view event);

}  // namespace megalith

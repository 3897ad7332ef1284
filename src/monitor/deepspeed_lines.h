// What DeepSpeed's engine prints beside Megatron's lines.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "monitor/records.h"

namespace megalith {

/// "[Rank 0] step=1, skipped=0, lr=[...], mom=[...]"
std::string deepspeed_progress_line(const RunShape& run, const IterationRecord& record);

struct BreakdownPart {
  std::string_view label;  ///< In the line.
  std::string_view tag;    ///< In charts.
  double milliseconds;
};

std::array<BreakdownPart, 5> breakdown_of(const PhaseTimes& phases);
std::string breakdown_line(const PhaseTimes& phases);

/// The FLOP profiler's report on one iteration.
std::string profile_lines(const RunShape& run, const IterationRecord& record);

}  // namespace megalith

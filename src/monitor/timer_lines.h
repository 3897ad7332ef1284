// Megatron's timers: the phases under its names, over all ranks.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "monitor/monitor_settings.h"
#include "monitor/records.h"

namespace megalith {

struct TimerReading {
  std::string name;
  std::vector<double> seconds;  ///< Of each rank.
};

/// The timers of that level and below which ran on any rank.
std::vector<TimerReading> read_timers(int64_t level, std::span<const RankTimes> ranks);

/// Megatron's table; then, with several ranks, a line that names the slowest.
std::string timer_lines(const TimerSettings& settings, std::span<const RankTimes> ranks);

}  // namespace megalith

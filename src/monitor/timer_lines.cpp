// Megatron's table of timers.
#include "monitor/log_lines.h"

#include <fmt/format.h>

#include <array>

namespace megalith {
namespace {

struct Timer {
  Phase phase;
  const char* name;
  int64_t level;
};

constexpr Timer kTimers[] = {
    {Phase::kPasses, "forward-backward", 1},         {Phase::kForward, "forward-compute", 2},
    {Phase::kBackward, "backward-compute", 2},       {Phase::kBatch, "batch-generator", 2},
    {Phase::kReceiveActivations, "forward-recv", 2}, {Phase::kReceiveGradients, "backward-recv", 2},
    {Phase::kReduction, "grads-all-reduce", 1},      {Phase::kOptimizer, "optimizer", 1},
};

std::string row(TimerSettings::Report report, const TimerReading& timer, const JobTimes& times) {
  if (report == TimerSettings::Report::kAll) {
    std::string rows = fmt::format("\n  {}:", timer.name);
    for (size_t rank = 0; rank < times.ranks.size(); ++rank) {
      if (const double seconds = times.ranks[rank][timer.phase]; seconds > 0)
        rows += fmt::format("\n     rank {:2}: {:.2f}", rank, 1000 * seconds);
    }
    return rows;
  }
  const double most = 1000 * times.most[timer.phase];
  const std::string label = fmt::format("\n    {:.<48}: ", timer.name + " ");
  if (report == TimerSettings::Report::kMax) return fmt::format("{}{:.2f}", label, most);
  return fmt::format("{}({:.2f}, {:.2f})", label, 1000 * times.least[timer.phase], most);
}

}  // namespace

std::vector<TimerReading> read_timers(int64_t level, const JobTimes& times) {
  std::vector<TimerReading> readings;
  for (const Timer& timer : kTimers) {
    if (timer.level <= level && times.most[timer.phase] > 0)
      readings.push_back({timer.name, timer.phase});
  }
  return readings;
}

std::string timer_lines(const TimerSettings& settings, const JobTimes& times) {
  constexpr std::array kTitles = {"max time", "(min, max) time", "times"};
  std::string lines =
      fmt::format("{} across ranks (ms):", kTitles.at(static_cast<size_t>(settings.report)));
  for (const TimerReading& timer : read_timers(settings.level, times))
    lines += row(settings.report, timer, times);
  if (!times.slowest) return lines;
  const auto& [rank, host, busy, median] = *times.slowest;
  return lines + fmt::format("\nslowest rank: {} on {} | busy (ms): {:.2f} | median (ms): {:.2f}",
                             rank, host, 1000 * busy, 1000 * median);
}

}  // namespace megalith

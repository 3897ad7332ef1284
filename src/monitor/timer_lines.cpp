// Megatron's table of timers.
#include "monitor/log_lines.h"

#include <fmt/format.h>

#include <algorithm>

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

/// As in Megatron, a rank on which a timer never ran is left out.
std::string row(TimerSettings::Report report, TimerReading timer) {
  if (report == TimerSettings::Report::kAll) {
    std::string rows = fmt::format("\n  {}:", timer.name);
    for (size_t rank = 0; rank < timer.seconds.size(); ++rank) {
      if (timer.seconds[rank] > 0)
        rows += fmt::format("\n     rank {:2}: {:.2f}", rank, 1000 * timer.seconds[rank]);
    }
    return rows;
  }
  std::erase(timer.seconds, 0.0);
  const auto [least, most] = std::ranges::minmax(timer.seconds);
  const std::string label = fmt::format("\n    {:.<48}: ", timer.name + " ");
  if (report == TimerSettings::Report::kMax) return fmt::format("{}{:.2f}", label, 1000 * most);
  return fmt::format("{}({:.2f}, {:.2f})", label, 1000 * least, 1000 * most);
}

/// All ranks have the same iteration time, since they wait for each other. The slowest rank is
/// therefore the one with the most compute and data-loading time.
std::string slowest_rank_line(std::span<const RankTimes> ranks) {
  std::vector<double> busy;
  for (const auto& [host, times] : ranks)
    busy.push_back(1000 *
                   (times[Phase::kBatch] + times[Phase::kForward] + times[Phase::kBackward]));
  const size_t slowest = std::ranges::max_element(busy) - busy.begin();
  std::ranges::sort(busy);
  return fmt::format("\nslowest rank: {} on {} | busy (ms): {:.2f} | median (ms): {:.2f}", slowest,
                     ranks[slowest].host, busy.back(), busy[(busy.size() - 1) / 2]);
}

}  // namespace

std::vector<TimerReading> read_timers(int64_t level, std::span<const RankTimes> ranks) {
  std::vector<TimerReading> readings;
  for (const Timer& timer : kTimers) {
    TimerReading reading{.name = timer.name};
    for (const RankTimes& rank : ranks) reading.seconds.push_back(rank.phases[timer.phase]);
    if (timer.level <= level && std::ranges::max(reading.seconds) > 0) readings.push_back(reading);
  }
  return readings;
}

std::string timer_lines(const TimerSettings& settings, std::span<const RankTimes> ranks) {
  constexpr std::array kTitles = {"max time", "(min, max) time", "times"};
  std::string lines =
      fmt::format("{} across ranks (ms):", kTitles.at(static_cast<size_t>(settings.report)));
  for (const TimerReading& timer : read_timers(settings.level, ranks))
    lines += row(settings.report, timer);
  return ranks.size() > 1 ? lines + slowest_rank_line(ranks) : lines;
}

}  // namespace megalith

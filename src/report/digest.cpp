// A run's history as the JSON that the page draws, of a size that does not grow with the run.
//
// Each list of readings becomes a table: equal columns with a row for each point. A point is one
// reading, or several in a row if there are too many. The table has
//   iteration, consumed_tokens  those of the point's last reading
//   first, count, skipped       its first iteration, its readings, and how many were skipped
//   curves                      for each metric that is there: mean, low, high, and peak_at, the
//                               iteration of the highest value, so that no spike is lost
// Where each point is one reading, `first`, `count`, `low`, `high` and `peak_at` are left out.
#include "report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "base/integers.h"

namespace megalith {
namespace {

using ReadingSpan = std::span<const Reading>;

constexpr int64_t kMaxRestarts = 1000;
constexpr int64_t kMinCorpusPoints = 32;

/// The finite values of one metric. If there is none, its numbers are NaN, which JSON makes null.
struct MetricStats {
  int64_t count = 0;
  double sum = 0;
  double low = NAN;
  double high = NAN;
  double last = NAN;
  int64_t peak_at = 0;

  MetricStats(ReadingSpan readings, Metric metric) {
    for (const Reading& reading : readings) {
      const double value = reading[metric];
      if (std::isnan(value)) continue;
      if (count == 0 || value > high) peak_at = reading.iteration;
      low = std::fmin(low, value);
      high = std::fmax(high, value);
      last = value;
      sum += value;
      ++count;
    }
  }

  double mean() const { return count == 0 ? NAN : sum / static_cast<double>(count); }
};

/// Seven digits are about what fp32 holds, and take half the room of a double's.
double round_to_7_digits(double value) {
  return std::strtod(fmt::format("{:.7g}", value).c_str(), nullptr);
}

Json curve_of(std::span<const ReadingSpan> points, Metric metric, bool is_reduced) {
  Json curve;
  for (const ReadingSpan point : points) {
    const MetricStats stats(point, metric);
    curve["mean"].push_back(round_to_7_digits(stats.mean()));
    if (!is_reduced) continue;
    curve["low"].push_back(round_to_7_digits(stats.low));
    curve["high"].push_back(round_to_7_digits(stats.high));
    curve["peak_at"].push_back(stats.peak_at);
  }
  return curve;
}

/// Null if there are no readings.
Json table_of(const History& history, ReadingSpan readings, int64_t max_points) {
  if (readings.empty()) return nullptr;
  const size_t width = divide_up(std::ssize(readings), max_points);
  std::vector<ReadingSpan> points;
  for (size_t first = 0; first < readings.size(); first += width) {
    points.push_back(readings.subspan(first, std::min(width, readings.size() - first)));
  }

  Json table{{"curves", Json::object()}};
  for (const ReadingSpan point : points) {
    table["iteration"].push_back(point.back().iteration);
    table["consumed_tokens"].push_back(point.back()[Metric::kConsumedTokens]);
    table["skipped"].push_back(std::ranges::count(point, true, &Reading::skipped));
    if (width == 1) continue;
    table["first"].push_back(point.front().iteration);
    table["count"].push_back(point.size());
  }
  for (size_t index = 0; index < history.keys.size(); ++index) {
    const auto metric = static_cast<Metric>(index);
    if (metric == Metric::kElapsedMs || metric == Metric::kConsumedTokens) continue;
    const auto has_it = [&](const Reading& reading) { return !std::isnan(reading[metric]); };
    if (std::ranges::none_of(readings, has_it)) continue;
    table["curves"][history.keys[index]] = curve_of(points, metric, width > 1);
  }
  return table;
}

double median_of(ReadingSpan readings, Metric metric) {
  std::vector<double> values;
  for (const Reading& reading : readings) {
    if (!std::isnan(reading[metric])) values.push_back(reading[metric]);
  }
  if (values.empty()) return NAN;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Json summary_of(const History& history) {
  const Readings& steps = history.steps;
  const Readings& validations =
      history.validations.empty() ? history.final_draws : history.validations;
  const int64_t rollbacks = std::ranges::count(history.restarts, true, &Restart::is_rollback);
  return {{"status", history.status},
          {"reason", history.reason},
          {"iterations", steps.empty() ? 0 : steps.back().iteration},
          {"tokens", MetricStats(steps, Metric::kConsumedTokens).last},
          {"last_loss", MetricStats(steps, Metric::kLoss).last},
          {"best_validation", MetricStats(validations, Metric::kLoss).low},
          {"tokens_per_second", median_of(steps, Metric::kTokensPerSecond)},
          {"seconds", MetricStats(steps, Metric::kElapsedMs).sum / 1000},
          {"peak_memory_bytes", MetricStats(steps, Metric::kPeakMemory).high},
          {"skipped", std::ranges::count(steps, true, &Reading::skipped)},
          {"restarts", std::ssize(history.restarts) - rollbacks},
          {"rollbacks", rollbacks}};
}

}  // namespace

Json digest_of(const History& history, int64_t max_points) {
  Json digest{{"summary", summary_of(history)},
              {"steps", table_of(history, history.steps, max_points)},
              {"validations", table_of(history, history.validations, max_points)},
              {"final_draws", table_of(history, history.final_draws, max_points)},
              {"tests", table_of(history, history.tests, max_points)},
              {"corpora", Json::array()},
              {"seams", Json::array()}};
  for (const auto& [name, readings] : history.corpora) {
    const int64_t share = std::clamp(max_points / std::ssize(history.corpora),
                                     std::min(kMinCorpusPoints, max_points), max_points);
    digest["corpora"].push_back({{"name", name}, {"table", table_of(history, readings, share)}});
  }
  const std::span<const Restart> restarts = history.restarts;
  for (const Restart& restart :
       restarts.last(std::min<int64_t>(kMaxRestarts, std::ssize(restarts)))) {
    digest["seams"].push_back({{"kind", restart.is_rollback ? "rollback" : "restart"},
                               {"after_iteration", restart.after_iteration},
                               {"reached", restart.reached},
                               {"reason", restart.reason}});
  }
  return digest;
}

}  // namespace megalith

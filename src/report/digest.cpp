#include "report/digest.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/integers.h"

namespace megalith {
namespace {

using Stretch = std::span<const Reading>;

constexpr int64_t kMostSeams = 1000;
constexpr int64_t kFewestCorpusPoints = 32;
constexpr std::array kDrawnMetrics = {
    Metric::kLmLoss,       Metric::kSopLoss,         Metric::kMoeLoss,
    Metric::kGradientNorm, Metric::kWeightNorm,      Metric::kLearningRate,
    Metric::kLossScale,    Metric::kTokensPerSecond, Metric::kPeakMemory};

/// The finite values of one metric. If there is none, its numbers are NaN, which JSON makes null.
struct Spread {
  int64_t count = 0;
  double sum = 0;
  double low = NAN;
  double high = NAN;
  double last = NAN;
  int64_t peak_at = 0;

  Spread(Stretch readings, Metric metric) {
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
double shortened(double value) {
  return std::strtod(fmt::format("{:.7g}", value).c_str(), nullptr);
}

Json curve_of(std::span<const Stretch> points, Metric metric, bool is_reduced) {
  Json curve;
  for (const Stretch point : points) {
    const Spread spread(point, metric);
    curve["mean"].push_back(shortened(spread.mean()));
    if (!is_reduced) continue;
    curve["low"].push_back(shortened(spread.low));
    curve["high"].push_back(shortened(spread.high));
    curve["peak_at"].push_back(spread.peak_at);
  }
  return curve;
}

/// Null if there are no readings.
Json table_of(Stretch readings, int64_t most_points) {
  if (readings.empty()) return nullptr;
  const size_t width = divide_up(std::ssize(readings), most_points);
  std::vector<Stretch> points;
  for (size_t first = 0; first < readings.size(); first += width) {
    points.push_back(readings.subspan(first, std::min(width, readings.size() - first)));
  }

  Json table{{"curves", Json::object()}};
  for (const Stretch point : points) {
    table["iteration"].push_back(point.back().iteration);
    table["consumed_tokens"].push_back(point.back()[Metric::kConsumedTokens]);
    table["skipped"].push_back(std::ranges::count(point, true, &Reading::skipped));
    if (width == 1) continue;
    table["first"].push_back(point.front().iteration);
    table["count"].push_back(point.size());
  }
  for (const Metric metric : kDrawnMetrics) {
    const auto has_it = [&](const Reading& reading) { return !std::isnan(reading[metric]); };
    if (std::ranges::none_of(readings, has_it)) continue;
    const std::string key(kMetricKeys[static_cast<size_t>(metric)]);
    table["curves"][key] = curve_of(points, metric, width > 1);
  }
  return table;
}

double median_of(Stretch readings, Metric metric) {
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
  const int64_t rollbacks = std::ranges::count(history.seams, true, &Seam::is_rollback);
  return {{"status", history.status},
          {"reason", history.reason},
          {"iterations", steps.empty() ? 0 : steps.back().iteration},
          {"tokens", Spread(steps, Metric::kConsumedTokens).last},
          {"last_loss", Spread(steps, Metric::kLmLoss).last},
          {"best_validation", Spread(validations, Metric::kLmLoss).low},
          {"tokens_per_second", median_of(steps, Metric::kTokensPerSecond)},
          {"seconds", Spread(steps, Metric::kElapsedMs).sum / 1000},
          {"peak_memory_bytes", Spread(steps, Metric::kPeakMemory).high},
          {"skipped", std::ranges::count(steps, true, &Reading::skipped)},
          {"restarts", std::ssize(history.seams) - rollbacks},
          {"rollbacks", rollbacks}};
}

}  // namespace

Json digest_of(const History& history, int64_t most_points) {
  Json digest{{"summary", summary_of(history)},
              {"steps", table_of(history.steps, most_points)},
              {"validations", table_of(history.validations, most_points)},
              {"final_draws", table_of(history.final_draws, most_points)},
              {"tests", table_of(history.tests, most_points)},
              {"corpora", Json::array()},
              {"seams", Json::array()}};
  for (const auto& [name, readings] : history.corpora) {
    const int64_t share = std::clamp(most_points / std::ssize(history.corpora),
                                     std::min(kFewestCorpusPoints, most_points), most_points);
    digest["corpora"].push_back({{"name", name}, {"table", table_of(readings, share)}});
  }
  const std::span<const Seam> seams = history.seams;
  for (const Seam& seam : seams.last(std::min<int64_t>(kMostSeams, std::ssize(seams)))) {
    digest["seams"].push_back({{"kind", seam.is_rollback ? "rollback" : "restart"},
                               {"after_iteration", seam.after_iteration},
                               {"reached", seam.reached},
                               {"reason", seam.reason}});
  }
  return digest;
}

}  // namespace megalith

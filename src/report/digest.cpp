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
#include <ranges>
#include <span>
#include <vector>

#include "base/integers.h"

namespace megalith {
namespace {

using ReadingSpan = std::span<const Reading>;

constexpr int64_t kMaxRestarts = 1000;
constexpr int64_t kMaxDiagnoses = 100;
constexpr int64_t kMinSharedPoints = 32;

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
double rounded(double value, int digits = 7) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

Json curve_of(std::span<const ReadingSpan> points, Metric metric, bool is_reduced) {
  Json curve;
  for (const ReadingSpan point : points) {
    const MetricStats stats(point, metric);
    curve["mean"].push_back(rounded(stats.mean()));
    if (!is_reduced) continue;
    curve["low"].push_back(rounded(stats.low));
    curve["high"].push_back(rounded(stats.high));
    curve["peak_at"].push_back(stats.peak_at);
  }
  return curve;
}

int64_t share_of_points(int64_t max_points, int64_t curves) {
  return std::clamp(max_points / curves, std::min(kMinSharedPoints, max_points), max_points);
}

std::vector<ReadingSpan> points_of(ReadingSpan readings, int64_t max_points) {
  const size_t width = divide_up(std::ssize(readings), max_points);
  std::vector<ReadingSpan> points;
  for (size_t first = 0; first < readings.size(); first += width) {
    points.push_back(readings.subspan(first, std::min(width, readings.size() - first)));
  }
  return points;
}

/// `keys` name the values of a reading. Null if there are no readings.
Json table_of(const std::vector<std::string>& keys, ReadingSpan readings, int64_t max_points) {
  if (readings.empty()) return nullptr;
  const std::vector<ReadingSpan> points = points_of(readings, max_points);
  const size_t width = points.front().size();
  Json table{{"curves", Json::object()}};
  for (const ReadingSpan point : points) {
    table["iteration"].push_back(point.back().iteration);
    table["consumed_tokens"].push_back(point.back()[Metric::kConsumedTokens]);
    table["skipped"].push_back(std::ranges::count(point, true, &Reading::skipped));
    if (width == 1) continue;
    table["first"].push_back(point.front().iteration);
    table["count"].push_back(point.size());
  }
  for (size_t index = 0; index < keys.size(); ++index) {
    const auto metric = static_cast<Metric>(index);
    if (metric == Metric::kElapsedMs || metric == Metric::kConsumedTokens) continue;
    const auto has_it = [&](const Reading& reading) { return !std::isnan(reading[metric]); };
    if (std::ranges::none_of(readings, has_it)) continue;
    table["curves"][keys[index]] = curve_of(points, metric, width > 1);
  }
  return table;
}

/// For each kind of norm and each layer, the highest value in each point: null if the layer lacks
/// it, and -1 if it is not finite. A heat map has a few cells for each point of a curve.
Json layers_of(const History& history, int64_t max_points) {
  if (history.layer_norms.empty() || history.layers.empty()) return nullptr;
  const int64_t layers = std::ssize(history.layers);
  const std::vector<ReadingSpan> points =
      points_of(history.layer_norms, share_of_points(max_points, divide_up(layers, 4)));
  Json table{{"names", history.layers}};
  for (const ReadingSpan point : points) {
    table["first"].push_back(point.front().iteration);
    table["iteration"].push_back(point.back().iteration);
  }
  for (int64_t index = 0; index < layers * LayerNorms::kKinds; ++index) {
    Json row;
    for (const ReadingSpan point : points) {
      const double high = MetricStats(point, static_cast<Metric>(index)).high;
      row.push_back(std::isinf(high) ? -1 : rounded(high, 4));
    }
    table["norms"][LayerNorms::kKeys.at(index % LayerNorms::kKinds)].push_back(std::move(row));
  }
  return table;
}

Json diagnoses_of(const History& history) {
  Json list = Json::array();
  const int64_t left_out = std::max<int64_t>(std::ssize(history.diagnoses) - kMaxDiagnoses, 0);
  for (const auto& [iteration, diagnosis] : history.diagnoses | std::views::drop(left_out)) {
    Json samples = Json::array();
    for (const auto& [sample, loss] : diagnosis.samples)
      samples.push_back({{"sample", sample}, {"loss", rounded(loss)}});
    list.push_back({{"iteration", iteration},
                    {"problem", diagnosis.problem},
                    {"layer", diagnosis.fault.layer},
                    {"finding", diagnosis.fault.finding},
                    {"samples", samples},
                    {"command", diagnosis.command}});
  }
  return list;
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
              {"steps", table_of(history.keys, history.steps, max_points)},
              {"validations", table_of(history.keys, history.validations, max_points)},
              {"final_draws", table_of(history.keys, history.final_draws, max_points)},
              {"tests", table_of(history.keys, history.tests, max_points)},
              {"corpora", Json::array()},
              {"scores", Json::array()},
              {"layers", layers_of(history, max_points)},
              {"diagnoses", diagnoses_of(history)},
              {"seams", Json::array()}};
  for (const auto& [name, readings] : history.scores) {
    const int64_t share = share_of_points(max_points, std::ssize(history.scores));
    digest["scores"].push_back({{"task", name.first},
                                {"metric", name.second},
                                {"last", readings.back().values.front()},
                                {"table", table_of({"score"}, readings, share)}});
  }
  for (const auto& [name, readings] : history.corpora) {
    const int64_t share = share_of_points(max_points, std::ssize(history.corpora));
    digest["corpora"].push_back(
        {{"name", name}, {"table", table_of(history.keys, readings, share)}});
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

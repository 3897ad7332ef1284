// Detects when the loss or gradient norm jumps above its recent median. The result depends only on
// the values given, so all ranks agree, and so does a run that resumes with the same history.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace megalith {

struct SpikeRule {
  std::optional<double> loss_factor;  ///< A value above this times the median is a spike.
  std::optional<double> norm_factor;
  int64_t window = 100;  ///< The steps over which the median is taken.
  /// The number of iterations to skip, ending with the spike. At most `window`.
  int64_t skip_iterations = 10;
  int64_t max_rollbacks = 10;  ///< In the whole run.

  bool is_on() const { return loss_factor || norm_factor; }
};

struct Spike {
  std::string_view measure;  ///< Its key in the metrics.
  double value = 0;
  double median = 0;
};

/// A loss or a gradient norm above these is a spike.
struct SpikeLimits {
  double loss = INFINITY;
  double norm = INFINITY;
};

/// Of the last `count` values, or of all if there are fewer. There must be one.
double median_of_last(std::span<const double> values, size_t count);

struct SpikeDetector {
  // The latest steps, oldest first.
  std::vector<double> losses;
  std::vector<double> norms;

  /// Takes the next step's finite values, and adds them to the history unless one is a spike.
  /// Nothing is a spike until the window is full.
  std::optional<Spike> observe(const SpikeRule& rule, double loss, double norm);

  /// Those that observe() will apply next.
  SpikeLimits limits(const SpikeRule& rule) const;
};

}  // namespace megalith

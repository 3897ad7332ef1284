// Tells when the loss or the gradient norm leaps above its recent median. It is a pure function of
// the numbers that it is given, so all ranks agree, and so does a run that resumes with its
// history.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace megalith {

struct SpikeRule {
  std::optional<double> loss_factor;  ///< Times the median, above which a value is a spike.
  std::optional<double> norm_factor;
  int64_t window = 100;  ///< The updates of which the median is taken.
  /// The iterations that are passed over, up to and with the spike. At most the window.
  int64_t reach = 10;
  int64_t most_roll_backs = 10;  ///< In the whole run.

  bool is_on() const { return loss_factor || norm_factor; }
};

struct Leap {
  std::string_view measure;  ///< Its key in the metrics.
  double value = 0;
  double median = 0;
};

struct SpikeDetector {
  // Of the latest updates, the oldest first.
  std::vector<double> losses;
  std::vector<double> norms;

  /// Takes the finite numbers of the next update. They join the history unless one is a leap, which
  /// none is before the window is full.
  std::optional<Leap> judge(const SpikeRule& rule, double loss, double norm);
};

}  // namespace megalith

#include "train/spike_detector.h"

#include <algorithm>

namespace megalith {
namespace {

std::optional<Leap> leap_over(const std::vector<double>& history, int64_t window,
                              std::optional<double> factor, std::string_view measure,
                              double value) {
  if (!factor || std::ssize(history) < window) return std::nullopt;
  std::vector<double> recent(history.end() - window, history.end());
  std::ranges::sort(recent);
  const double median = (recent[(window - 1) / 2] + recent[window / 2]) / 2;
  if (value <= *factor * median) return std::nullopt;
  return Leap{measure, value, median};
}

void remember(std::vector<double>& history, int64_t window, double value) {
  history.push_back(value);
  history.erase(history.begin(), history.end() - std::min<int64_t>(std::ssize(history), window));
}

}  // namespace

std::optional<Leap> SpikeDetector::judge(const SpikeRule& rule, double loss, double norm) {
  if (auto leap = leap_over(losses, rule.window, rule.loss_factor, "lm_loss", loss)) return leap;
  if (auto leap = leap_over(norms, rule.window, rule.norm_factor, "grad_norm", norm)) return leap;
  remember(losses, rule.window, loss);
  remember(norms, rule.window, norm);
  return std::nullopt;
}

}  // namespace megalith

#include "train/spike_detector.h"

#include <algorithm>

namespace megalith {
namespace {

std::optional<Spike> find_spike(const std::vector<double>& history, int64_t window,
                                std::optional<double> factor, std::string_view measure,
                                double value) {
  if (!factor || std::ssize(history) < window) return std::nullopt;
  std::vector<double> recent(history.end() - window, history.end());
  std::ranges::sort(recent);
  const double median = (recent[(window - 1) / 2] + recent[window / 2]) / 2;
  if (value <= *factor * median) return std::nullopt;
  return Spike{measure, value, median};
}

void remember(std::vector<double>& history, int64_t window, double value) {
  history.push_back(value);
  history.erase(history.begin(), history.end() - std::min<int64_t>(std::ssize(history), window));
}

}  // namespace

std::optional<Spike> SpikeDetector::observe(const SpikeRule& rule, double loss, double norm) {
  if (auto spike = find_spike(losses, rule.window, rule.loss_factor, "lm_loss", loss)) return spike;
  if (auto spike = find_spike(norms, rule.window, rule.norm_factor, "grad_norm", norm))
    return spike;
  remember(losses, rule.window, loss);
  remember(norms, rule.window, norm);
  return std::nullopt;
}

}  // namespace megalith

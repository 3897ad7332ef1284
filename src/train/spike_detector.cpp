#include "train/spike_detector.h"

#include <algorithm>

namespace megalith {
namespace {

double spike_limit(const std::vector<double>& history, int64_t window,
                   std::optional<double> factor) {
  if (!factor || std::ssize(history) < window) return INFINITY;
  return *factor * median_of_last(history, window);
}

void remember(std::vector<double>& history, int64_t window, double value) {
  history.push_back(value);
  history.erase(history.begin(), history.end() - std::min<int64_t>(std::ssize(history), window));
}

}  // namespace

double median_of_last(std::span<const double> values, size_t count) {
  count = std::min(count, values.size());
  std::vector<double> recent(values.end() - static_cast<int64_t>(count), values.end());
  std::ranges::sort(recent);
  return (recent[(count - 1) / 2] + recent[count / 2]) / 2;
}

SpikeLimits SpikeDetector::limits(const SpikeRule& rule) const {
  return {spike_limit(losses, rule.window, rule.loss_factor),
          spike_limit(norms, rule.window, rule.norm_factor)};
}

std::optional<Spike> SpikeDetector::observe(const SpikeRule& rule, double loss, double norm) {
  const SpikeLimits most = limits(rule);
  if (loss > most.loss) return Spike{"lm_loss", loss, median_of_last(losses, rule.window)};
  if (norm > most.norm) return Spike{"grad_norm", norm, median_of_last(norms, rule.window)};
  remember(losses, rule.window, loss);
  remember(norms, rule.window, norm);
  return std::nullopt;
}

}  // namespace megalith

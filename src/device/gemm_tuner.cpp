#include "device/gemm_tuner.h"

#include <algorithm>

namespace megalith {
namespace {

constexpr int kTimedRounds = 4;

/// To be chosen, an algorithm must take less than this fraction of the default's time.
constexpr double kMaxTimeRatio = 0.98;

}  // namespace

int64_t GemmTuner::choice(const std::string& form) const {
  const auto found = choices_.find(form);
  return found != choices_.end() ? found->second : 0;
}

GemmChoices GemmTuner::finish_trials() {
  std::exchange(stopwatch_, nullptr)->synchronize();
  GemmChoices found;
  for (const auto& [form, seconds] : std::exchange(seconds_, {})) {
    const auto fastest = std::ranges::min_element(seconds);
    if (*fastest < kMaxTimeRatio * seconds.front()) found[form] = fastest - seconds.begin();
  }
  return found;
}

// The algorithms are interleaved because a GPU's clock drifts. The untimed round loads their
// kernels.
void GemmTuner::benchmark(const std::string& form, int64_t algorithms,
                          const std::function<void(int64_t)>& multiply) {
  std::vector<double>& seconds = seconds_[form] = std::vector<double>(algorithms);
  for (int64_t i = 0; i < algorithms; ++i) multiply(i);
  for (int round = 0; round < kTimedRounds; ++round) {
    for (int64_t i = 0; i < algorithms; ++i) {
      const Stopwatch::Lap lap = stopwatch_->start(seconds[i]);
      multiply(i);
    }
  }
}

}  // namespace megalith

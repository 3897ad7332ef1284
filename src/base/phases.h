// The parts of an iteration that are timed.
#pragma once

#include <array>
#include <cstddef>

namespace megalith {

enum class Phase {
  kPasses,    ///< All forward and backward passes, which hold the next five.
  kForward,   ///< The layers alone, without the waits for other stages or for weights.
  kBackward,  ///< Likewise, with recomputation.
  kReceiveActivations,
  kReceiveGradients,
  kReduction,  ///< The part of the gradients' sums over ranks that the passes did not hide.
  kBatch,      ///< Waiting for the loader.
  kOptimizer,
};

/// In seconds.
struct PhaseTimes {
  std::array<double, static_cast<size_t>(Phase::kOptimizer) + 1> seconds{};

  double& operator[](Phase phase) { return seconds[static_cast<size_t>(phase)]; }
  double operator[](Phase phase) const { return seconds[static_cast<size_t>(phase)]; }
};

}  // namespace megalith

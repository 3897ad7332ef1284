// What an iteration costs: its time by phase, and its FLOPs by kind.
#pragma once

#include <array>
#include <cstddef>

namespace megalith {

enum class Phase {
  kPasses,    ///< All forward and backward passes, including the next five phases.
  kForward,   ///< Compute only, without waiting for other stages or for weights.
  kBackward,  ///< Likewise, with recomputation.
  kReceiveActivations,
  kReceiveGradients,
  kReduction,  ///< Gradient reduction that did not overlap with the backward pass.
  kBatch,      ///< Waiting for the loader.
  kOptimizer,
};

/// In seconds.
struct PhaseTimes {
  std::array<double, static_cast<size_t>(Phase::kOptimizer) + 1> seconds{};

  double& operator[](Phase phase) { return seconds[static_cast<size_t>(phase)]; }
  double operator[](Phase phase) const { return seconds[static_cast<size_t>(phase)]; }
};

/// The FLOPs of the GEMMs in a forward pass.
struct ForwardFlops {
  double projections = 0;  ///< Into and out of attention.
  double attention = 0;
  double mlps = 0;
  double heads = 0;

  double total() const { return projections + attention + mlps + heads; }

  /// With the backward pass, which takes twice as many.
  double in_training() const { return 3 * total(); }
};

}  // namespace megalith

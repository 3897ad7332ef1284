// Doctor's numerical checks. A tiny model trained on synthetic tokens must give the same losses on
// every layout. On a GPU, its library's attention must match our own kernel, and GEMMs and experts
// the CPU.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/open.h"
#include "train/trainer.h"

namespace megalith {

/// The largest relative difference allowed between two layouts' losses or gradient norms in fp32.
inline constexpr double kLayoutTolerance = 1e-5;

struct TrialLayout {
  std::string name;
  Layout layout;
};

/// Each kind of parallelism that the number of ranks allows, and one combination.
std::vector<TrialLayout> trial_layouts(int64_t ranks);

/// Trains for a few steps with dropout. The model and samples depend on `ranks`, not on `world`.
std::vector<StepResult> run_trial(World& world, Device& device, const Layout& layout, int64_t ranks,
                                  DType precision = DType::kF32);

/// Trains an MoE model for a few steps in bf16, in one process. It repeats one batch, so the loss
/// depends strongly on the experts' gradients.
std::vector<StepResult> run_expert_trial(Device& device);

/// The largest relative difference; infinite if a number is not finite.
double difference(const std::vector<StepResult>& steps, const std::vector<StepResult>& reference);

struct FastPathResult {
  std::string name;
  std::string library;    ///< The library that implements the path.
  double difference = 0;  ///< Relative; infinite if a number is not finite.
  double tolerance = 0;
  /// False if this GPU or library lacks the path, in which case training also uses the fallback.
  bool is_used = true;

  bool is_right() const { return difference <= tolerance; }
};

/// Shorter sequences never reach the attention libraries.
inline constexpr int64_t kShortestFastPathSequence = 64;

/// Opens the GPU of `settings` and calls `report` with each result. Every GPU runs the same cases
/// in the same order. The longest sequence has `seq_length` tokens.
void check_fast_paths(DeviceSettings settings, int64_t seq_length,
                      const std::function<void(const FastPathResult&)>& report);

}  // namespace megalith

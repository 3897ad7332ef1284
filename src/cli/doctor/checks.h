// Doctor's numerical checks. A tiny model trained on synthetic tokens must give the same losses on
// every layout. On a GPU, cuDNN's attention must match our own kernel, and GEMMs and experts the
// CPU.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/open.h"
#include "train/trainer.h"

namespace megalith {

/// How far the losses and gradient norms of two layouts may be apart in fp32, relatively.
inline constexpr double kLayoutTolerance = 1e-5;

struct TrialLayout {
  std::string name;
  Layout layout;
};

/// Each kind of parallelism that the number of ranks allows, and a mixture.
std::vector<TrialLayout> trial_layouts(int64_t ranks);

/// A few updates with dropout. The model and the samples depend only on `ranks`, not on the world.
std::vector<StepResult> run_trial(World& world, Device& device, const Layout& layout, int64_t ranks,
                                  DType precision = DType::kF32);

/// A few updates of a mixture of experts in bf16, in one process. They repeat one batch, so that
/// the losses fall only as fast as the experts' gradients are right.
std::vector<StepResult> run_expert_trial(Device& device);

/// The largest relative difference; infinite if a number is not finite.
double difference(const std::vector<StepResult>& steps, const std::vector<StepResult>& reference);

struct FastPathResult {
  std::string name;
  std::string library;    ///< Whose code the path runs.
  double difference = 0;  ///< Relative; infinite if a number is not finite.
  double tolerance = 0;
  /// If not, this GPU or library does not offer the path, and jobs take the plain one too.
  bool is_used = true;

  bool is_right() const { return difference <= tolerance; }
};

/// cuDNN takes no shorter sequences.
inline constexpr int64_t kShortestFastPathSequence = 64;

/// Opens the GPU of `settings` by itself, and calls `report` as each result comes. Every GPU gets
/// the same cases in the same order. The longest sequence has `seq_length` tokens.
void check_fast_paths(DeviceSettings settings, int64_t seq_length,
                      const std::function<void(const FastPathResult&)>& report);

}  // namespace megalith

// Trains a tiny model on made-up tokens, in memory, to show that a layout changes no result.
#pragma once

#include <string>
#include <vector>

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

}  // namespace megalith

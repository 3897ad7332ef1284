// --tune-gemms. A run autotunes its GEMMs once, during one step. From then on all ranks use the
// same algorithms, so that replicas stay identical. Checkpoints store them, so that a resumed run
// is bitwise reproducible.
#pragma once

#include <functional>
#include <string>

#include "comm/world.h"
#include "device/gemm_tuner.h"

namespace megalith {

struct TunedGemms {
  std::string library;  ///< GemmTuner::library(). Empty if the run was never tuned.
  GemmChoices choices;
};

/// All ranks call it together.
class GemmTuning {
 public:
  GemmTuning(World& world, Device& device, bool is_wanted);

  /// Choices made for another GPU or library are ignored, and tuned again if --tune-gemms is given.
  void resume(const TunedGemms& record);

  /// Runs a step. If tuning is due, it happens during the step and replaces `record`.
  void run(const std::function<void()>& update, TunedGemms& record);

 private:
  TunedGemms agree_on(const GemmChoices& own);

  World& world_;
  GemmTuner* tuner_;
  bool is_wanted_;
  bool is_due_ = false;
};

}  // namespace megalith

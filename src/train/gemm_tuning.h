// --tune-gemms. A run times its matrix products once, during one update. From the next one on, all
// ranks take the same algorithms, so that copies of a tensor stay alike; and checkpoints keep them,
// so that a resumed run keeps its bits.
#pragma once

#include <functional>
#include <string>

#include "comm/world.h"
#include "device/gemm_tuner.h"

namespace megalith {

struct TunedGemms {
  std::string library;  ///< As GemmTuner names it. Empty in a run that was never tuned.
  GemmChoices choices;
};

/// All ranks call it together.
class GemmTuning {
 public:
  GemmTuning(World& world, Device& device, bool is_wanted);

  /// Choices that were made for another card or library are left unused, and made anew if wanted.
  void resume(const TunedGemms& record);

  /// Runs an update. If tuning is due, it is done on the way and replaces the record.
  void run(const std::function<void()>& update, TunedGemms& record);

 private:
  TunedGemms agree_on(const GemmChoices& own);

  World& world_;
  GemmTuner* tuner_;
  bool is_wanted_;
  bool is_due_ = false;
};

}  // namespace megalith

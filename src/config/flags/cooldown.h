// The flags of a cooldown from a checkpoint, and the check that a resumed run's new schedule does
// not make its learning rate jump.
#pragma once

#include <optional>

#include "config/options/options.h"
#include "train/progress.h"
#include "train/recipe.h"

namespace megalith {

struct CooldownFlags {
  std::optional<int64_t> iterations;
  DecayShape shape = DecayShape::kLinear;
  double min_lr = 0;
  bool allows_drop = false;
};

void add_cooldown_flags(Options& options, CooldownFlags& flags);

/// The checkpoint's own cooldown if the flags describe it, or else one that starts there.
Cooldown to_cooldown(const CooldownFlags& flags, const Recipe& before, const Progress& progress);

/// Warns of a jump, and refuses a drop that comes from another decay style alone.
void check_lr_jump(const CooldownFlags& flags, const Recipe& before, const Recipe& after,
                   const Progress& progress);

}  // namespace megalith

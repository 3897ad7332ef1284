// The flags that choose and tune the optimizer.
#pragma once

#include <optional>

#include "config/options.h"
#include "optim/optimizer_settings.h"

namespace megalith {

/// Far above real use, and within what fp32 holds.
inline constexpr Range kRate{.least = 0, .most = 1e30};
inline constexpr Range kScale{.least = 1e-30, .most = 1e30};
inline constexpr Range kShare{.least = 0, .most = 1};

/// The flags' values as they were typed.
struct OptimizerFlags {
  struct Choice {
    OptimizerKind kind = OptimizerKind::kAdam;
    bool is_intels = false;

    bool operator==(const Choice&) const = default;
  };

  Choice choice;
  OptimizerSettings settings;
  std::optional<double> epsilon;
  double muon_momentum = 0.95;
  double muon_beta1 = 0.9;
  double muon_beta2 = 0.999;
  double muon_epsilon = 1e-12;
};

void add_optimizer_flags(Options& options, OptimizerFlags& flags);

OptimizerSettings to_optimizer_settings(const Options& options, const OptimizerFlags& flags);

}  // namespace megalith

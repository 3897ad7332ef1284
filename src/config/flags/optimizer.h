// The flags that choose and tune the optimizer.
#pragma once

#include <optional>

#include "base/dtype.h"
#include "config/options/options.h"
#include "optim/optimizer_settings.h"

namespace megalith {

/// Far above real use, and within what fp32 holds.
inline constexpr Range kRate{.least = 0, .most = 1e30};
inline constexpr Range kScale{.least = 1e-30, .most = 1e30};

/// The flags' values as they were typed.
struct OptimizerFlags {
  struct Choice {
    OptimizerKind kind = OptimizerKind::kAdam;
    bool is_intels = false;
    bool is_sophia = false;

    bool operator==(const Choice&) const = default;
  };

  Choice choice;
  OptimizerSettings settings;
  bool has_bf16_state = false;
  std::optional<double> epsilon;
  double sophia_beta1 = 0.9;
  double muon_momentum = 0.95;
  double muon_beta1 = 0.9;
  double muon_beta2 = 0.999;
  double muon_epsilon = 1e-12;
};

void add_optimizer_flags(Options& options, OptimizerFlags& flags);

OptimizerSettings to_optimizer_settings(const Options& options, const OptimizerFlags& flags);

/// The type of the master weights and the optimizer's state in a run of that precision.
DType to_master_type(const OptimizerFlags& flags, DType precision, bool is_offloaded);

}  // namespace megalith

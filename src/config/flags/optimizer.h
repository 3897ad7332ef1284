// The flags that choose the optimizer and its hyperparameters.
#pragma once

#include <optional>

#include "base/dtype.h"
#include "config/options/options.h"
#include "optim/optimizer_settings.h"

namespace megalith {

struct OptimizerFlags {
  struct Choice {
    OptimizerKind kind = OptimizerKind::kAdam;
    bool is_intels = false;
    bool is_sophia = false;
    bool has_qk_clip = false;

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

/// The data type of the master weights and optimizer state.
DType to_master_type(const OptimizerFlags& flags, DType precision, bool is_offloaded);

}  // namespace megalith

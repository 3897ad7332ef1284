// The flags that keep the optimizer and the weights off the device.
#pragma once

#include <optional>

#include "config/options/options.h"
#include "offload/offload_settings.h"
#include "optim/optimizer_settings.h"

namespace megalith {

/// The flags' values as they were typed.
struct OffloadFlags {
  Tier optimizer = Tier::kDevice;
  Tier parameters = Tier::kDevice;
  bool cpu_optimizer = false;
  Path folder;
};

void add_offload_flags(Options& options, OffloadFlags& flags);

/// `zero_stage` is the one that was asked for, if any. It sets no threads.
OffloadSettings to_offload(const OffloadFlags& flags, std::optional<int64_t> zero_stage);

/// Refuses an optimizer that cannot be offloaded, and says which flags mean nothing.
void check_offload(const Options& options, const OffloadSettings& offload, OptimizerKind kind);

}  // namespace megalith

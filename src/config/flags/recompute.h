// The flags for activation recomputation (gradient checkpointing), activation offloading and FPDT.
#pragma once

#include "config/options/options.h"
#include "engine/engine.h"

namespace megalith {

struct RecomputeFlags {
  Recomputation settings{.chunk_tokens = 65536};
  bool fpdt = false;
  // Megatron's other spellings.
  bool full = false;
  int64_t full_layers = 1;
  bool selective = false;
};

void add_recompute_flags(Options& options, RecomputeFlags& flags);

/// Why FPDT cannot run this job, in terms of its flags; null if it can.
const char* obstacle_to_fpdt(const EngineSettings& engine);

/// Sets `engine.layout.recomputation`. The rest of `engine` must already be set.
void set_recomputation(const Options& options, const RecomputeFlags& flags, EngineSettings& engine);

}  // namespace megalith

// The flags for activation recomputation (gradient checkpointing), activation offloading and FPDT.
#pragma once

#include "config/options/options.h"
#include "pipeline/layout.h"

namespace megalith {

struct EngineSettings;

/// The flags' values as they were typed.
struct LongSequenceFlags {
  bool offloads = false;
  bool partitions = false;
  bool fpdt = false;
  int64_t chunk_tokens = 65536;
  bool offloads_chunks = false;
};

void add_long_sequence_flags(Options& options, LongSequenceFlags& flags);

/// What keeps FPDT from running this job, in the words of its flags; null if nothing does.
const char* obstacle_to_fpdt(const EngineSettings& engine);

/// Completes the recomputation of settings that have all else.
void set_long_sequences(const Options& options, const LongSequenceFlags& flags,
                        EngineSettings& engine);

/// The flags' values as they were typed.
struct RecomputeFlags {
  Recomputation settings;
  bool full = false;
  int64_t full_layers = 1;
  bool selective = false;
  LongSequenceFlags long_sequences;
};

void add_recompute_flags(Options& options, RecomputeFlags& flags);

Recomputation to_recomputation(const Options& options, const RecomputeFlags& flags);

}  // namespace megalith

// The flags for parallelism, ZeRO and offloading.
#pragma once

#include <optional>
#include <vector>

#include "config/options/options.h"
#include "models/model_settings.h"
#include "offload/offload_settings.h"
#include "optim/optimizer_settings.h"
#include "pipeline/layout.h"

namespace megalith {

/// The flags' values as they were typed.
struct OffloadFlags {
  MemoryTier optimizer = MemoryTier::kDevice;
  MemoryTier parameters = MemoryTier::kDevice;
  bool cpu_optimizer = false;
  Path folder;
};

void add_offload_flags(Options& options, OffloadFlags& flags);

/// `zero_stage` is the one that was asked for, if any. It sets no threads.
OffloadSettings to_offload(const OffloadFlags& flags, std::optional<int64_t> zero_stage);

/// Refuses an optimizer that cannot be offloaded, and says which flags mean nothing.
void check_offload(const Options& options, const OffloadSettings& offload, OptimizerKind kind);

/// The flags' values as they were typed.
struct LayoutFlags {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t ulysses = 1;
  bool sequence_parallel = false;
  std::optional<int64_t> layers_per_chunk;
  bool zero_bubble = false;
  bool no_pipeline = false;
  std::optional<int64_t> zero_stage;
  bool distributed_optimizer = false;
  int64_t experts = 1;
  OffloadFlags offload;
};

/// The sizes up to `most` that an axis can have if it must divide `value`, from 1 upwards.
std::vector<int64_t> divisors(int64_t value, int64_t most);

void add_layout_flags(Options& options, LayoutFlags& flags);

/// The ranks that the flags leave over are the data axis. Refuses what is impossible, with sizes
/// that fit. It sets no recomputation.
Layout to_layout(const LayoutFlags& flags, const ModelSettings& model, int64_t ranks);

/// Says which of the flags mean nothing in this layout.
void report_idle_layout_flags(const Options& options, const Layout& layout);

}  // namespace megalith

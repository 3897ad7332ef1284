// The flags for parallelism, ZeRO, offloading, activation recomputation and FPDT.
#pragma once

#include <optional>
#include <vector>

#include "config/options/options.h"
#include "models/model_config.h"
#include "offload/offload_settings.h"
#include "optim/optimizer_settings.h"
#include "pipeline/layout.h"

namespace megalith {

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
  int64_t context = 1;
  int64_t experts = 1;
  OffloadSettings offload;
  bool cpu_optimizer = false;
  Path nvme_path;
  std::optional<int64_t> shards;
  bool eager_1f1b = false;
  std::optional<int64_t> overlap_chunks;
};

/// The divisors of `value` up to `most`, in ascending order.
std::vector<int64_t> divisors(int64_t value, int64_t most);

void add_layout_flags(Options& options, LayoutFlags& flags);

/// The data-parallel size: what the other kinds of parallelism leave of `ranks`.
int64_t data_ranks(const LayoutFlags& flags, int64_t ranks);

/// The remaining ranks form the data-parallel axis. Refuses invalid sizes and suggests valid ones.
/// Recomputation is left unset. A `teacher` is split in the same way.
Layout to_layout(const LayoutFlags& flags, const ModelConfig& model, int64_t ranks,
                 const ModelConfig* teacher = nullptr);

/// Reports the flags that have no effect in this layout.
void report_ignored_layout_flags(const Options& options, const Layout& layout);

/// Refuses an optimizer that cannot be offloaded, and reports the flags that have no effect.
void check_offload(const Options& options, const OffloadSettings& offload, OptimizerKind kind);

struct EngineSettings;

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

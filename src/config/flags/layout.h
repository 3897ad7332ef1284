// The flags for parallelism, ZeRO, and offloading the weights and the optimizer.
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

}  // namespace megalith

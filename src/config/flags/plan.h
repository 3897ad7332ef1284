// The flags of `plan`: those that describe the cluster, and those that --search proposes.
#pragma once

#include <optional>
#include <vector>

#include "config/options/options.h"
#include "data/batch.h"
#include "device/open.h"
#include "engine/engine.h"
#include "plan/search.h"

namespace megalith {

enum class GpuModel { kA100, kH100, kMax1550 };

/// Unset values get defaults that depend on the device.
struct ClusterFlags {
  std::optional<GpuModel> gpu;
  int64_t ranks = 1;
  std::optional<int64_t> ranks_per_node;
  std::optional<double> memory_gib;
  std::optional<double> gemm_tflops;
  std::optional<double> memory_gb_per_s;
  std::optional<double> link_gb_per_s;
  std::optional<double> network_gb_per_s;
  double latency_us = 5;
};

void add_cluster_flags(Options& options, ClusterFlags& flags);

/// With --device auto, it assumes the device that training would use on this machine.
Cluster to_cluster(const ClusterFlags& flags, const DeviceSettings& device, DType precision);

/// The layouts and micro-batch sizes that --search tries, all valid for this model. Refuses a
/// number of ranks for which there is none.
std::vector<Candidate> layout_candidates(const EngineSettings& engine, const BatchSizes& batch,
                                         int64_t ranks, int64_t ranks_per_node);

}  // namespace megalith

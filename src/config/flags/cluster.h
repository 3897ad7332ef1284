// The flags that describe the machine for which a job is planned.
#pragma once

#include <optional>

#include "config/options/options.h"
#include "device/open.h"
#include "plan/plan.h"

namespace megalith {

enum class GpuModel { kA100, kH100 };

/// The flags' values as they were typed. Those left out depend on the kind of device.
struct ClusterFlags {
  std::optional<GpuModel> gpu;
  int64_t ranks = 1;
  int64_t ranks_per_node = 8;
  std::optional<double> memory_gib;
  std::optional<double> gemm_tflops;
  std::optional<double> memory_gb_per_s;
  std::optional<double> link_gb_per_s;
  std::optional<double> network_gb_per_s;
  double latency_us = 5;
};

void add_cluster_flags(Options& options, ClusterFlags& flags);

/// Left to choose the device, it takes the kind that training would take on this machine.
Cluster to_cluster(const ClusterFlags& flags, const DeviceSettings& device, DType precision);

}  // namespace megalith

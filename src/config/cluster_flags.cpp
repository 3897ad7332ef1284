#include "config/cluster_flags.h"

#include <algorithm>

#include "base/integers.h"
#include "base/machine.h"

namespace megalith {
namespace {

constexpr Range kAmount{.least = 1e-6, .most = 1e6};

DeviceKind kind_of(const DeviceSettings& settings) {
  if (settings.kind) return *settings.kind;
  const auto [device, reason] = open_device(settings);
  if (device->kind() == DeviceKind::kCpu) {
    note("device: cpu: {}; --device cuda plans for GPUs on any machine", reason);
  }
  return device->kind();
}

}  // namespace

void add_cluster_flags(Options& options, ClusterFlags& flags) {
  options.section("Cluster (the defaults for cuda are about an A100 of 80 GB)");
  options.add("--world-size", flags.ranks, kRankCounts, "The ranks of the job: one for each card.");
  options.add("--ranks-per-node", flags.ranks_per_node, kRankCounts,
              "Ranks that share the fast links.");
  options.add(
      "--memory-gib", flags.memory_gib, kAmount,
      "What one rank may allocate. Default: 76 on cuda, or a rank's share of this machine.");
  options.add("--gemm-tflops", flags.gemm_tflops, kAmount,
              "A rank's speed in matrix products. Default: 220 on cuda, or 17 there in fp32; 0.05 "
              "for each CPU thread.");
  options.add("--memory-gb-per-s", flags.memory_gb_per_s, kAmount,
              "A rank's memory bandwidth. Default: 1500 on cuda, 20 on a CPU.");
  options.add("--link-gb-per-s", flags.link_gb_per_s, kAmount,
              "What a rank sends within its node. Default: 200 on cuda, 5 on a CPU.");
  options.add("--network-gb-per-s", flags.network_gb_per_s, kAmount,
              "What a rank sends to other nodes.");
  options.add("--latency-us", flags.latency_us, {.least = 0, .most = 1e6},
              "The fixed time of a kernel, and of each round of a collective.");
}

Cluster to_cluster(const ClusterFlags& flags, const DeviceSettings& device, DType precision) {
  const DeviceKind kind = kind_of(device);
  const bool is_gpu = kind == DeviceKind::kCuda;
  const int64_t neighbours = std::min(flags.ranks, flags.ranks_per_node);
  const auto threads = static_cast<int>(
      device.threads > 0 ? device.threads : std::max<int64_t>(usable_cores() / neighbours, 1));
  const int64_t usual_memory = is_gpu ? 76 * kGiB : usable_memory_bytes() / neighbours;
  const double gpu_tflops = precision == DType::kF32 ? 17 : 220;
  return {
      .rank = {.kind = kind,
               .threads = threads,
               .memory_bytes =
                   flags.memory_gib ? static_cast<int64_t>(*flags.memory_gib * kGiB) : usual_memory,
               .fast_attention = device.fast_attention},
      .speeds = {.gemm_tflops = flags.gemm_tflops.value_or(is_gpu ? gpu_tflops : threads / 20.0),
                 .memory_gb_per_s = flags.memory_gb_per_s.value_or(is_gpu ? 1500 : 20),
                 .link_gb_per_s = flags.link_gb_per_s.value_or(is_gpu ? 200 : 5),
                 .network_gb_per_s = flags.network_gb_per_s,
                 .latency_us = flags.latency_us,
                 .ranks_per_node = flags.ranks_per_node}};
}

}  // namespace megalith

#include "config/flags/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"

namespace megalith {
namespace {

constexpr Range kAmount{.least = 1e-6, .most = 1e6};

/// Approximate figures for one rank, in the units of the flags.
struct RankSpecs {
  double memory_gib;
  double gemm_tflops;
  double fp32_tflops;
  double memory_gb_per_s;
  double link_gb_per_s;
  double network_gb_per_s;
  int capability = 0;
  int64_t ranks_per_node = 8;
};

/// The 80 GB SXM models, with one network port per GPU.
constexpr RankSpecs kA100Specs{79, 220, 17, 1500, 200, 20, kAmpere};
constexpr RankSpecs kH100Specs{79, 620, 45, 2600, 360, 40, kHopper};

/// One tile of an Aurora node's six GPUs, from ALCF's measurements under load. A tile has Xe Links
/// of 15 GB/s to five others, and the node has eight network ports.
constexpr RankSpecs kMax1550Specs{63, 220, 21, 1000, 75, 15, 0, 12};

DeviceKind kind_of(const ClusterFlags& flags, const DeviceSettings& settings) {
  if (flags.gpu) {
    const DeviceKind kind = flags.gpu == GpuModel::kMax1550 ? DeviceKind::kXpu : DeviceKind::kCuda;
    if (settings.kind.value_or(kind) == kind) return kind;
    refuse("--gpu and --device {} exclude each other, since that GPU is a {} device; give one",
           name_of(*settings.kind), name_of(kind));
  }
  if (settings.kind) return *settings.kind;
  const auto [device, reason] = open_device(settings);
  if (device->kind() == DeviceKind::kCpu) {
    note("device: cpu: {}; --device cuda plans for GPUs on any machine", reason);
  }
  return device->kind();
}

}  // namespace

void add_cluster_flags(Options& options, ClusterFlags& flags) {
  options.section("Cluster");
  options.choice(
      "--gpu", flags.gpu,
      {{"a100", GpuModel::kA100}, {"h100", GpuModel::kH100}, {"max1550", GpuModel::kMax1550}},
      "The GPU whose memory, speeds and kernels are assumed. It implies the device. "
      "The default is a100 for cuda, and for xpu max1550, a tile of an Intel Max GPU.");
  options.add("--world-size", flags.ranks, kRankCounts, "The number of ranks, one per GPU.");
  options.add("--ranks-per-node", flags.ranks_per_node, kRankCounts,
              "The number of ranks per node, which communicate over the fast links (NVLink or Xe "
              "Link). Default: 8, or 12 for max1550.");
  options.add(
      "--memory-gib", flags.memory_gib, kAmount,
      "Total memory per GPU, or per rank on a CPU. Default: that of --gpu, or on a CPU one rank's "
      "share of this machine.");
  options.add("--gemm-tflops", flags.gemm_tflops, kAmount,
              "GEMM throughput per rank. Default: that of --gpu, or 0.05 per CPU thread.");
  options.add("--memory-gb-per-s", flags.memory_gb_per_s, kAmount,
              "Memory bandwidth per rank. Default: that of --gpu, or 20 on a CPU.");
  options.add("--link-gb-per-s", flags.link_gb_per_s, kAmount,
              "Intra-node bandwidth per rank. Default: that of --gpu, or 5 on a CPU.");
  options.add("--network-gb-per-s", flags.network_gb_per_s, kAmount,
              "Inter-node bandwidth per rank. Default: that of --gpu, or 20 on a CPU.");
  options.add("--latency-us", flags.latency_us, {.least = 0, .most = 1e6},
              "The latency of a kernel launch, and of each round of a collective.");
}

Cluster to_cluster(const ClusterFlags& flags, const DeviceSettings& device, DType precision) {
  const DeviceKind kind = kind_of(flags, device);
  RankSpecs specs = kind == DeviceKind::kXpu       ? kMax1550Specs
                    : flags.gpu == GpuModel::kH100 ? kH100Specs
                                                   : kA100Specs;
  const int64_t ranks_per_node = flags.ranks_per_node.value_or(specs.ranks_per_node);
  const int64_t neighbours = std::min(flags.ranks, ranks_per_node);
  const auto threads = static_cast<int>(
      device.threads > 0 ? device.threads : std::max<int64_t>(usable_cores() / neighbours, 1));
  if (kind == DeviceKind::kCpu) {
    const int64_t share = usable_memory_bytes() / neighbours;
    specs = {static_cast<double>(share) / kGiB, threads / 20.0, threads / 20.0, 20, 5, 20};
  }
  return {.rank = {.kind = kind,
                   .threads = threads,
                   .memory_bytes =
                       static_cast<int64_t>(flags.memory_gib.value_or(specs.memory_gib) * kGiB),
                   .capability = specs.capability,
                   .fast_attention = device.fast_attention,
                   .portable_dropout = device.portable_dropout},
          .speeds = {.gemm_tflops = flags.gemm_tflops.value_or(
                         precision == DType::kF32 ? specs.fp32_tflops : specs.gemm_tflops),
                     .memory_gb_per_s = flags.memory_gb_per_s.value_or(specs.memory_gb_per_s),
                     .link_gb_per_s = flags.link_gb_per_s.value_or(specs.link_gb_per_s),
                     .network_gb_per_s = flags.network_gb_per_s.value_or(specs.network_gb_per_s),
                     .latency_us = flags.latency_us,
                     .ranks_per_node = ranks_per_node}};
}

}  // namespace megalith

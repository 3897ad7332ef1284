// The other ranks of a dry run, and its clock. Kernels advance the clock by their cost, and a
// collective advances it only by the time for which the device has to wait for it: its exposed
// time. Every rank of a group is taken to reach a collective at the same moment.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "comm/wire.h"
#include "comm/world.h"
#include "device/dry_device.h"

namespace megalith {

/// The assumed speeds of one rank.
struct Speeds {
  double gemm_tflops = 0;
  double memory_gb_per_s = 0;
  double link_gb_per_s = 0;     ///< Intra-node bandwidth.
  double network_gb_per_s = 0;  ///< For groups that span nodes.
  double latency_us = 0;        ///< Per kernel launch, and per round of a collective.
  int64_t ranks_per_node = 0;

  double seconds_of(const KernelCost& work) const;
};

/// A rank's time, with one wire within its node and one beyond.
struct DryClock {
  const DryDevice& device;
  Speeds speeds;
  Wire link;
  Wire network;
  double waited = 0;

  double now() const { return speeds.seconds_of(device.cost()) + waited; }
};

/// One rank's traffic for one kind of collective in one process group.
struct TrafficCost {
  std::string_view group;
  Collective kind = Collective::kAllReduce;
  double calls = 0;
  double bytes = 0;
  double seconds = 0;  ///< On the wire.
  double exposed_seconds = 0;
};

/// Its links move no data. The activations and gradients between pipeline stages are never exposed
/// here, because that depends on the other stages (pipeline/timeline.h).
class DryWorld final : public World {
 public:
  /// By Collective.
  using GroupTraffic = std::array<TrafficCost, kCollectiveKinds>;

  /// Without speeds it makes no links, and counts no traffic.
  DryWorld(int size, int rank, const DryDevice& device, const std::optional<Speeds>& speeds);

  std::unique_ptr<Link> connect(Device& device, const GroupPlace& place) override;

  /// The totals so far of each group and kind, in the order in which the groups were connected.
  std::vector<TrafficCost> traffic() const;

  /// The GPU memory that NCCL would use for the groups.
  int64_t transport_bytes() const;

 private:
  GroupTraffic& traffic_of(std::string_view group);

  std::optional<DryClock> clock_;
  std::deque<GroupTraffic> traffic_;
  int64_t nccl_bytes_ = 0;
};

}  // namespace megalith

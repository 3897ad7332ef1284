// The clock of a dry run. Kernels advance it by their cost, and a collective advances it only by
// the time for which the device has to wait for it: its exposed time. Every rank of a group is
// taken to reach a collective at the same moment.
#pragma once

#include <array>

#include "comm/link.h"
#include "comm/wire.h"
#include "device/dry_device.h"

namespace megalith {

/// Per rank.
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

struct TrafficTime {
  double seconds = 0;  ///< On the wire.
  double exposed = 0;
};

/// It moves no data. The activations and gradients between pipeline stages are never exposed here,
/// because that depends on the other stages (pipeline/timeline.h).
class DryLink final : public Link {
 public:
  /// With `separates_gathers`, the all-gathers do not queue behind the other collectives.
  DryLink(DryClock& clock, int ranks, bool is_within_node, bool separates_gathers);

  std::unique_ptr<Transfer> start(const Message& message) override;

  const TrafficTime& time(Collective kind) const { return times_.at(static_cast<size_t>(kind)); }

 private:
  DryClock& clock_;
  int ranks_;
  bool separates_gathers_;
  WireSpeed speed_;
  WireQueue queue_;
  WireQueue gathers_;
  std::array<TrafficTime, 6> times_{};
};

}  // namespace megalith

#include "plan/dry_world.h"

#include <algorithm>

#include "comm/nccl/limits.h"

namespace megalith {
namespace {

class DryTransfer final : public Transfer {
 public:
  DryTransfer(DryClock& clock, WireQueue& queue, double seconds, double& exposed)
      : clock_(clock),
        queue_(queue),
        number_(queue.post([now = clock.now()] { return now; }, seconds)),
        exposed_(exposed) {}

  void wait() override {
    const double waited = std::max(queue_.end_of(number_) - clock_.now(), 0.0);
    clock_.waited += waited;
    exposed_ += waited;
  }

 private:
  DryClock& clock_;
  WireQueue& queue_;
  size_t number_;
  double& exposed_;
};

class DryGroupLink final : public Link {
 public:
  DryGroupLink(DryClock& clock, DryWorld::GroupTraffic& traffic, int ranks, bool is_within_node)
      : clock_(clock),
        traffic_(traffic),
        ranks_(ranks),
        speed_{(is_within_node ? clock.speeds.link_gb_per_s : clock.speeds.network_gb_per_s) * 1e9,
               clock.speeds.latency_us * 1e-6},
        queue_(is_within_node ? clock.link : clock.network) {}

  std::unique_ptr<Transfer> start(const Message& message) override {
    if (message.kind == Collective::kReceive) return nullptr;
    const bool is_send = message.kind == Collective::kSend;
    const double seconds = speed_.seconds(message.bytes_sent, is_send ? 2 : ranks_);
    TrafficCost& total = traffic_.at(static_cast<size_t>(message.kind));
    total.calls += 1;
    total.bytes += static_cast<double>(message.bytes_sent);
    total.seconds += seconds;
    if (is_send && message.lane != kTiedWeightsLane) return nullptr;
    return std::make_unique<DryTransfer>(clock_, queue_, seconds, total.exposed_seconds);
  }

 private:
  DryClock& clock_;
  DryWorld::GroupTraffic& traffic_;
  int ranks_;
  WireSpeed speed_;
  WireQueue queue_;
};

}  // namespace

double Speeds::seconds_of(const KernelCost& work) const {
  return work.flops / (gemm_tflops * 1e12) + work.bytes / (memory_gb_per_s * 1e9) +
         work.launches * latency_us * 1e-6;
}

DryWorld::DryWorld(int size, int rank, const DryDevice& device, const std::optional<Speeds>& speeds)
    : World(size, rank) {
  if (speeds) clock_.emplace(DryClock{device, *speeds});
}

std::unique_ptr<Link> DryWorld::connect(Device& /*device*/, const GroupPlace& place) {
  nccl_bytes_ += nccl_bytes(place);
  if (!clock_) return nullptr;
  const int64_t node = clock_->speeds.ranks_per_node;
  const bool is_within_node = size() <= node || node % (int64_t{place.stride} * place.size) == 0;
  return std::make_unique<DryGroupLink>(*clock_, traffic_of(place.name), place.size,
                                        is_within_node);
}

/// A group that separates its gathers connects twice in a row.
DryWorld::GroupTraffic& DryWorld::traffic_of(std::string_view group) {
  if (!traffic_.empty() && traffic_.back().front().group == group) return traffic_.back();
  GroupTraffic& added = traffic_.emplace_back();
  for (size_t kind = 0; kind < added.size(); ++kind)
    added[kind] = {group, static_cast<Collective>(kind)};
  return added;
}

std::vector<TrafficCost> DryWorld::traffic() const {
  std::vector<TrafficCost> all;
  for (const GroupTraffic& group : traffic_) all.insert(all.end(), group.begin(), group.end());
  return all;
}

int64_t DryWorld::transport_bytes() const {
  return size() > 1 ? kRootCommunicatorBytes + nccl_bytes_ : 0;
}

}  // namespace megalith

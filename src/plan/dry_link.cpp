#include "plan/dry_link.h"

#include <algorithm>

namespace megalith {
namespace {

constexpr int kLanesOfPasses = 2;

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

}  // namespace

double Speeds::seconds_of(const KernelCost& work) const {
  return work.flops / (gemm_tflops * 1e12) + work.bytes / (memory_gb_per_s * 1e9) +
         work.launches * latency_us * 1e-6;
}

DryLink::DryLink(DryClock& clock, int ranks, bool is_within_node, bool separates_gathers)
    : clock_(clock),
      ranks_(ranks),
      separates_gathers_(separates_gathers),
      speed_{(is_within_node ? clock.speeds.link_gb_per_s : clock.speeds.network_gb_per_s) * 1e9,
             clock.speeds.latency_us * 1e-6},
      queue_(is_within_node ? clock.link : clock.network),
      gathers_(is_within_node ? clock.link : clock.network) {}

std::unique_ptr<Transfer> DryLink::start(const Message& message) {
  if (message.kind == Collective::kReceive) return nullptr;
  const bool is_send = message.kind == Collective::kSend;
  const double seconds = speed_.seconds(message.bytes_sent, is_send ? 2 : ranks_);
  TrafficTime& total = times_.at(static_cast<size_t>(message.kind));
  total.seconds += seconds;
  if (is_send && message.lane < kLanesOfPasses) return nullptr;
  const bool is_separate = separates_gathers_ && message.kind == Collective::kAllGather;
  return std::make_unique<DryTransfer>(clock_, is_separate ? gathers_ : queue_, seconds,
                                       total.exposed);
}

}  // namespace megalith

#include "plan/prediction.h"

#include <cmath>

namespace megalith {

StepTime time_of(const Costs& costs, const MeshShape& mesh, const Speeds& speeds) {
  const double latency = speeds.latency_us * 1e-6;
  const auto [launches, flops, bytes] = costs.work;
  StepTime time{.compute = flops / (speeds.gemm_tflops * 1e12) +
                           bytes / (speeds.memory_gb_per_s * 1e9) + launches * latency};
  for (const Flow& flow : costs.flows) {
    const bool is_local =
        mesh.ranks() <= speeds.ranks_per_node || speeds.ranks_per_node % flow.reach == 0;
    const double speed = (is_local ? speeds.link_gb_per_s : speeds.network_gb_per_s) * 1e9;
    const double rounds = std::ceil(std::log2(flow.ranks));
    time.communication += flow.bytes / speed + flow.calls * rounds * latency;
  }
  return time;
}

}  // namespace megalith

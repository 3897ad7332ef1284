#include "plan/prediction.h"

#include <algorithm>
#include <cmath>

#include "pipeline/timeline.h"

namespace megalith {

StepTime time_of(const Costs& costs, const MeshShape& mesh, const Speeds& speeds) {
  const double latency = speeds.latency_us * 1e-6;
  const auto [launches, flops, bytes] = costs.work;
  StepTime time{.compute = flops / (speeds.gemm_tflops * 1e12) +
                           bytes / (speeds.memory_gb_per_s * 1e9) + launches * latency};
  for (const TrafficCost& flow : costs.flows) {
    const bool is_local =
        mesh.ranks() <= speeds.ranks_per_node || speeds.ranks_per_node % flow.reach == 0;
    const double speed = (is_local ? speeds.link_gb_per_s : speeds.network_gb_per_s) * 1e9;
    const double rounds = std::ceil(std::log2(flow.ranks));
    time.communication += flow.bytes / speed + flow.calls * rounds * latency;
  }
  return time;
}

double idle_micro_batches(const Layout& layout, int64_t micro_batches) {
  constexpr int64_t kTicksPerChunk = 3;
  const PipelineShape shape{layout.mesh.pipeline, layout.chunks, layout.zero_bubble};
  // Beyond this, more micro-batches do not change the idle time.
  const int64_t played = std::min(micro_batches, 3 * shape.stages + micro_batches % shape.stages);
  const auto schedule = [&](int64_t stage) { return training_schedule(shape, stage, played); };
  int64_t end = 0;
  for (const auto& tasks : play(shape, played, schedule)) end = std::max(end, tasks.back().end);
  const int64_t ticks_each = kTicksPerChunk * layout.chunks;
  return static_cast<double>(end - played * ticks_each) / static_cast<double>(ticks_each);
}

}  // namespace megalith

#include "plan/bubble.h"

#include <algorithm>

#include "pipeline/timeline.h"

namespace megalith {

double idle_micro_batches(const Layout& layout, int64_t micro_batches) {
  constexpr int64_t kTicksPerChunk = 3;
  const PipelineShape shape{layout.mesh.pipeline, layout.chunks, layout.zero_bubble};
  // Further whole rounds of the stages add no waiting.
  const int64_t played = std::min(micro_batches, 3 * shape.stages + micro_batches % shape.stages);
  const auto schedule = [&](int64_t stage) { return training_schedule(shape, stage, played); };
  int64_t end = 0;
  for (const auto& tasks : play(shape, played, schedule)) end = std::max(end, tasks.back().end);
  const int64_t ticks_each = kTicksPerChunk * layout.chunks;
  return static_cast<double>(end - played * ticks_each) / static_cast<double>(ticks_each);
}

}  // namespace megalith

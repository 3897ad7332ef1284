#include "engine/weight_prefetcher.h"

#include <algorithm>

namespace megalith {

WeightPrefetcher::WeightPrefetcher(Weights& weights, const StagePart& part,
                                   std::span<const Task> tasks)
    : weights_(weights) {
  for (const Task& task : tasks) {
    if (task.kind != Task::Kind::kForward && task.kind != Task::Kind::kBackward) continue;
    const std::vector<LayerGroup>& groups = part.chunks[task.chunk].groups;
    for (const LayerGroup& group : groups) groups_.push_back(&group);
    if (task.kind == Task::Kind::kBackward)
      std::reverse(groups_.end() - std::ssize(groups), groups_.end());
  }
}

void WeightPrefetcher::prefetch() {
  if (next_ < groups_.size()) weights_.prefetch(groups_[next_]->units);
}

void WeightPrefetcher::acquire() {
  weights_.acquire(groups_.at(next_++)->units);
  prefetch();
}

void WeightPrefetcher::release() {
  for (Unit* unit : groups_[next_ - 1]->units) {
    if (!is_needed_soon(unit)) weights_.release({&unit, 1});
  }
}

bool WeightPrefetcher::is_needed_soon(const Unit* unit) const {
  for (const LayerGroup* group : std::span(groups_).subspan(next_)) {
    if (std::ranges::count(group->units, unit) > 0) return true;
    if (group->layers.front().is_block) break;
  }
  return false;
}

}  // namespace megalith

// Finds the layouts that fit a cluster and are predicted to be fastest.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace megalith {

/// A way to spread a workload, and the flags that ask for it.
struct Choice {
  Layout layout;
  int64_t micro_batch_size = 0;
  std::string flags;
  int resort = 0;  ///< It is tried only if no choice with a lower number fits.
};

struct Finding {
  std::string flags;
  Plan plan;
};

/// The best choice on each of the best few meshes, fastest first. Each choice stands in for the
/// workload's own layout and micro-batch size. Refuses a cluster that none fits.
std::vector<Finding> search(const Workload& workload, std::span<const Choice> choices,
                            const Cluster& cluster);

}  // namespace megalith

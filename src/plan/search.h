// `plan --search`: finds the fastest layouts that fit in memory.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace megalith {

/// A layout and micro-batch size to try, with the flags that select them.
struct Candidate {
  Layout layout;
  int64_t micro_batch_size = 0;
  std::string flags;
  int fallback = 0;  ///< Tried only if no candidate with a lower number fits.
};

struct SearchResult {
  std::string flags;
  Plan plan;
};

/// The best candidate for each of the few best meshes, fastest first. A candidate replaces the
/// workload's layout and micro-batch size. Refuses a cluster on which none fits.
std::vector<SearchResult> search(const Workload& workload, std::span<const Candidate> candidates,
                                 const Cluster& cluster);

}  // namespace megalith

// What an update would take on every rank of a cluster, found without running it.
#pragma once

#include <vector>

#include "plan/prediction.h"
#include "plan/rehearsal.h"
#include "train/job.h"

namespace megalith {

struct Cluster {
  Hardware rank;
  Speeds speeds;
};

struct Plan {
  Workload workload;
  std::vector<Rehearsal> stages;
  int64_t peak_memory_bytes = 0;  ///< Of the fullest rank.
  int64_t device_bytes = 0;       ///< The most that a rank takes from its device.
  int64_t host_memory_bytes = 0;  ///< The most that a rank offloads to the host.
  int64_t disk_bytes = 0;
  std::string attention_fallback;  ///< That of any stage.
  double bubble = 0;               ///< The share of an update for which equal stages would wait.
  StepTime time;                   ///< That of the slowest stage, with the bubble.
};

Workload workload_of(const Job& job);

Plan make_plan(Rehearser& rehearser, const Workload& workload, const Speeds& speeds);

}  // namespace megalith

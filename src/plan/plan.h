// Sizes a job without running it: the memory, work and time of a step, and the epochs of a run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/memory_limits.h"
#include "data/data_settings.h"
#include "plan/dry_run.h"
#include "plan/prediction.h"
#include "train/job.h"

namespace megalith {

struct Cluster {
  Hardware rank;
  Speeds speeds;
};

struct Plan {
  Workload workload;
  std::vector<DryRun> stages;
  int64_t peak_memory_bytes = 0;  ///< Of the fullest rank.
  int64_t device_bytes = 0;       ///< The most that a rank takes from its device.
  int64_t host_memory_bytes = 0;  ///< The most that a rank offloads to the host.
  int64_t disk_bytes = 0;
  std::string attention_fallback;  ///< That of any stage.
  double bubble = 0;               ///< The share of an update for which equal stages would wait.
  StepTime time;                   ///< That of the slowest stage, with the bubble.
};

Workload workload_of(const Job& job);

Plan make_plan(DryRunner& rehearser, const Workload& workload, const Speeds& speeds);

struct CorpusUse {
  std::string path;
  int64_t tokens = 0;  ///< In its training split.
  double share = 0;    ///< Of the samples.
  double epochs = 0;
};

/// Over a whole run of this many samples. Opens and checks the files as training would.
std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples);

/// All ranks call it together, and all refuse if one lacks room. `limits` are those of this rank's
/// host memory; a GPU's is in `hardware`. Returns what this rank will take.
DryRun require_fit(World& world, const Workload& workload, const Hardware& hardware,
                   std::span<const MemoryLimit> limits);

}  // namespace megalith

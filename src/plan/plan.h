// Sizes a job without running it: its memory and traffic, its step time, and its epochs.
#pragma once

#include <string>
#include <vector>

#include "data/data_settings.h"
#include "pipeline/layout.h"
#include "plan/dry_run.h"
#include "train/job.h"

namespace megalith {

/// In seconds.
struct StepTime {
  double compute = 0;
  double communication = 0;  ///< The part that is exposed: the device waits for it.
  double bubble = 0;
  double hidden = 0;  ///< The rest of the communication, which adds nothing.

  double total() const { return compute + communication + bubble; }
};

/// The time of a stage by itself: without the bubble, and with instant messages between stages.
StepTime time_of(const Costs& costs, const Speeds& speeds);

/// The pipeline bubble of one step, in units of a stage's time for one micro-batch. It simulates
/// the real schedules, assuming equal virtual stages, instant messages, and equal times for the
/// forward pass, the input gradient and the weight gradients.
double idle_micro_batches(const Layout& layout, int64_t micro_batches);

struct Cluster {
  Hardware rank;
  Speeds speeds;
};

struct Plan {
  Workload workload;
  std::vector<DryRun> stages;
  int64_t peak_memory_bytes = 0;  ///< The maximum over ranks, as are the next three.
  int64_t device_bytes = 0;       ///< Includes fragmentation and libraries.
  int64_t host_memory_bytes = 0;  ///< Offloaded to the host.
  int64_t disk_bytes = 0;
  std::string attention_fallback;  ///< Set if any stage cannot use cuDNN.
  double bubble = 0;               ///< The idle fraction of a step, for equal stages.
  StepTime time;                   ///< The slowest stage's time plus the bubble.
};

/// All ranks must call it, since they divide the job's token files to look for conversations.
Workload workload_of(World& world, const Job& job);

/// `dry_runner` has the same speeds.
Plan make_plan(DryRunner& dry_runner, const Workload& workload, const Speeds& speeds);

struct CorpusUse {
  std::string path;
  int64_t tokens = 0;  ///< In its training split.
  double share = 0;    ///< The fraction of all samples.
  double epochs = 0;
};

/// The epochs of each corpus in a run of `samples`. It validates the files as training would.
std::vector<CorpusUse> corpus_uses(const DataSettings& settings, double samples);

}  // namespace megalith

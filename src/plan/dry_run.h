// Runs the real trainer on the dry device as one rank of a job, and counts what it takes.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "device/dry_device.h"
#include "models/objective_of.h"
#include "train/trainer.h"

namespace megalith {

/// All that decides the cost of an update.
struct Workload {
  EngineSettings engine;
  OptimizerSettings optimizer;
  int64_t global_batch_size = 0;
  int64_t micro_batch_size = 0;
  /// Only their objective, lengths, noise and end-of-document rules count.
  DataSettings samples = {.seq_length = engine.seq_length,
                          .objective = objective_of(engine.model.family),
                          .decoder_length = engine.seq_length};

  const MeshShape& mesh() const { return engine.layout.mesh; }

  /// On each rank.
  int64_t micro_batches() const { return global_batch_size / mesh().data / micro_batch_size; }
};

/// What one rank sends in one kind of collective among one group of the mesh.
struct Flow {
  std::string_view group;
  std::string_view collective;
  int64_t ranks = 0;  ///< That take part in one call.
  int64_t reach = 0;  ///< The group lies within an aligned run of this many ranks.
  double calls = 0;
  double bytes = 0;
};

struct Costs {
  KernelCost work;
  std::array<Flow, 35> flows;  ///< Always in the same order.
};

/// In bytes, at the peak.
struct RankMemory {
  int64_t weights = 0;         ///< In the compute type.
  int64_t master_weights = 0;  ///< Only beside 16-bit ones.
  int64_t gradients = 0;
  int64_t optimizer_state = 0;
  int64_t workspace = 0;
  int64_t activations = 0;  ///< With everything else that lives no longer than an update.
  int64_t peak = 0;         ///< Their sum.
  int64_t reserved = 0;     ///< On a GPU, with the gaps between tensors.
  int64_t overhead = 0;     ///< The rest of what is taken from a GPU: CUDA, its libraries, NCCL.
  int64_t host = 0;         ///< Beside that: the most that is ever offloaded to the host.
  int64_t disk = 0;

  /// All that the rank takes from its device.
  int64_t on_device() const { return reserved + overhead; }
};

struct DryRun {
  int64_t parameters = 0;  ///< Of the whole model.
  RankMemory memory;
  Costs update;
  Costs micro_batch;               ///< What one more would add to the update.
  std::string attention_fallback;  ///< See DryDevice.
};

/// All its workloads have one sequence length.
class DryRunner {
 public:
  explicit DryRunner(const Hardware& hardware) : hardware_(hardware) {}

  /// As the first rank of a pipeline stage, which has the largest share of whatever does not
  /// divide. Its time does not grow with the number of micro-batches.
  DryRun rehearse(const Workload& workload, int64_t stage);

 private:
  void update(Trainer& trainer, const Workload& workload, int64_t micro_batches);

  Hardware hardware_;
  // Filling micro-batches takes longer than rehearsing them. By their number of samples.
  std::map<int64_t, std::vector<HostBatch>> micro_batches_;
};

}  // namespace megalith

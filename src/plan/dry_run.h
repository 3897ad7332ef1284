// Runs the real trainer on the dry-run device as one rank of a job, and counts its memory, FLOPs
// and communication, and how long it would wait for other ranks.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/dry_world.h"
#include "train/trainer.h"

namespace megalith {

/// Everything that determines the cost of a step.
struct Workload {
  EngineSettings engine;
  OptimizerSettings optimizer;
  int64_t global_batch_size = 0;
  int64_t micro_batch_size = 0;
  /// Only the objective, lengths, noise and end-of-document rules are used.
  DataSettings samples = {.seq_length = engine.seq_length, .decoder_length = engine.seq_length};

  const MeshShape& mesh() const { return engine.layout.mesh; }

  /// On each rank.
  int64_t micro_batches() const { return global_batch_size / mesh().data / micro_batch_size; }
};

struct Costs {
  KernelCost work;
  std::vector<TrafficCost> flows;  ///< Always in the same order.
};

/// In bytes, at the peak.
struct RankMemory {
  int64_t weights = 0;         ///< In the compute type, with a teacher's.
  int64_t master_weights = 0;  ///< Only with mixed precision.
  int64_t gradients = 0;
  int64_t optimizer_state = 0;
  int64_t workspace = 0;
  int64_t activations = 0;  ///< Includes all other temporaries of a step.
  int64_t peak = 0;         ///< Their sum.
  int64_t reserved = 0;     ///< On a GPU, the peak plus fragmentation.
  int64_t overhead = 0;     ///< GPU memory of the CUDA context, libraries and NCCL.
  int64_t host = 0;         ///< The peak of host memory used for offloading.
  int64_t disk = 0;

  /// The rank's total device memory.
  int64_t on_device() const { return reserved + overhead; }
};

struct DryRun {
  int64_t parameters = 0;  ///< Of the whole model.
  int64_t mtp_parameters = 0;
  RankMemory memory;
  Costs update;
  Costs micro_batch;               ///< The cost of one more micro-batch.
  std::string attention_fallback;  ///< See DryDevice.
};

/// All workloads given to one DryRunner must have the same sequence length.
class DryRunner {
 public:
  /// Without speeds, it counts no traffic.
  explicit DryRunner(const Hardware& hardware, const std::optional<Speeds>& speeds = std::nullopt)
      : hardware_(hardware), speeds_(speeds) {}

  /// Simulates the first rank of a pipeline stage, which has the largest part of any uneven split.
  /// The running time does not grow with the number of micro-batches.
  DryRun run(const Workload& workload, int64_t stage);

 private:
  void update(Trainer& trainer, const Workload& workload, int64_t micro_batches);

  Hardware hardware_;
  std::optional<Speeds> speeds_;
  // Cached by micro-batch size, since building them takes longer than the dry run itself.
  std::map<int64_t, std::vector<HostBatch>> micro_batches_;
};

}  // namespace megalith

// Saves a run's state to checkpoints. All ranks must make the same calls.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "train/frozen_tensors.h"
#include "train/job.h"
#include "train/reporter.h"

namespace megalith {

class Snapshot;

/// At most one save is in progress at a time.
class Saver {
 public:
  /// Keeps references to the job and trainer. `folder` is set if the --save folder exists;
  /// otherwise it is created. Refuses a folder without enough disk space.
  Saver(World& world, const Job& job, Trainer& trainer, std::optional<SaveFolder> folder);

  /// Abandons a save in progress.
  ~Saver();

  /// Blocks until the checkpoint is committed. Like begin_save(), it does nothing without a folder,
  /// or if this job has already saved that iteration or resumed from it.
  void save(const Progress& progress, Reporter& reporter);

  /// Copies the state to host memory and writes it asynchronously. Falls back to save() if that
  /// copy is disabled or does not fit.
  void begin_save(const Progress& progress, Reporter& reporter);

  /// Whether advance() would wait for this rank. Not collective.
  bool is_busy() const;

  /// Moves the save in progress, if any, to its next stage. Throws if it has failed.
  void advance(Reporter& reporter);

  /// Waits for the save in progress.
  void finish(Reporter& reporter);

  /// The same when all ranks know that the run is failing. A second failure is only a warning.
  void salvage(Reporter& reporter);

  /// Makes the next save write even if its iteration has a checkpoint. No save may be in progress.
  void forget_latest() { latest_.reset(); }

  /// Records a rollback to `checkpoint`. No save may be in progress.
  void roll_back_to(const Lineage& checkpoint);

  /// Deletes the checkpoints that a rollback has abandoned.
  void discard(std::span<const int64_t> iterations);

  /// Includes pruning, and the save in progress.
  double longest_save_seconds() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Save;

  /// Waits for the previous save and logs the start of a new one. Returns null if none is needed.
  std::unique_ptr<Save> prepare(const Progress& progress, Reporter& reporter);
  bool allocate_snapshot(const CheckpointContents& contents);
  void save_now(const Save& next, Reporter& reporter);
  void record(const Save& done, Reporter& reporter);
  void sync_metrics() const;

  World& world_;
  const Job& job_;
  Trainer& trainer_;
  std::optional<SaveFolder> folder_;
  std::optional<int64_t> latest_;  // The iteration that this job has committed or resumed from.
  Lineage next_;  // For the next save, except its iteration. Only rank 0's is stored.
  double longest_seconds_ = 0;
  bool is_async_;
  FrozenTensors frozen_;
  std::unique_ptr<Snapshot> snapshot_;
  std::unique_ptr<Save> in_progress_;  // It reads the snapshot and writes to the folder.
};

}  // namespace megalith

// A run's state, into its checkpoints and out of them. All ranks call these together.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "train/job.h"
#include "train/reporter.h"

namespace megalith {

class Snapshot;

/// Gives the trainer the weights and the optimizer's state of `start`, or random weights.
void load_start(World& world, const Start& start, uint64_t seed, Trainer& trainer);

/// One save at a time is under way.
class Saver {
 public:
  /// It refers to the job and the trainer. `folder` is the job's if that exists already; otherwise
  /// it is created. Refuses a folder without room for the checkpoints.
  Saver(World& world, const Job& job, Trainer& trainer, std::optional<SaveFolder> folder);

  /// Gives up a save that is still being written.
  ~Saver();

  /// Returns once the checkpoint is committed. Both this and begin_save() write nothing without a
  /// folder, or if this job saved that iteration or resumed from it.
  void save(const Progress& progress, Reporter& reporter);

  /// Returns once the state is copied, and leaves the rest to go_on() or finish(). Where the job
  /// cannot or must not make that copy, it is save().
  void begin_save(const Progress& progress, Reporter& reporter);

  /// Whether go_on() would wait for this rank. A rank may ask alone.
  bool is_busy() const;

  /// Takes the save that is under way, if any, to its next stage. Fails if that save has failed.
  void go_on(Reporter& reporter);

  /// Waits for the save that is under way.
  void finish(Reporter& reporter);

  /// The same for a run that all its ranks know to be failing. A second failure is only a warning.
  void salvage(Reporter& reporter);

  /// The next save is written even if its iteration has a checkpoint. None may be under way.
  void forget_latest() { latest_.reset(); }

  /// The run has gone back to that checkpoint. No save may be under way.
  void go_back_to(const Lineage& checkpoint);

  /// Removes the checkpoints of a course that the run has left.
  void discard(std::span<const int64_t> iterations);

  /// From the start of a save to the end of its pruning, the one under way included.
  double longest_save_seconds() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Save;

  /// Waits for the last save, and says that another begins. Null if none is needed.
  std::unique_ptr<Save> prepare(const Progress& progress, Reporter& reporter);
  bool has_snapshot_for(const CheckpointContents& contents);
  void stream(const Save& next, Reporter& reporter);
  void record(const Save& done, Reporter& reporter);
  void sync_metrics() const;

  World& world_;
  const Job& job_;
  Trainer& trainer_;
  std::optional<SaveFolder> folder_;
  std::optional<int64_t> latest_;  // The iteration that this job has committed or resumed from.
  Lineage next_;  // Of the next save, but for its iteration. Only the first rank's is stored.
  double longest_seconds_ = 0;
  bool may_copy_;
  std::unique_ptr<Snapshot> snapshot_;
  std::unique_ptr<Save> under_way_;  // It reads the snapshot and writes to the folder.
};

/// Refuses a file system without room for the next checkpoint, or for as many as --keep-last holds
/// at once. Warns if those that are never pruned will fill it. Quotas go unseen.
void check_save_room(const Job& job, int64_t checkpoint_bytes);

}  // namespace megalith

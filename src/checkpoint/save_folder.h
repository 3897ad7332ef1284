// A --save folder, with its `iter_N` checkpoints and the tracker file that names the latest. A job
// may be killed at any point: every `iter_N` is still complete, and the latest can still be found.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/temp_files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folder_lock.h"
#include "checkpoint/recovery.h"
#include "checkpoint/save_layout.h"

namespace megalith {

/// Writes checkpoints to a folder that this job has locked. All methods are collective, and fail on
/// all ranks together. Rank 0 holds the lock, and only it moves folders and decides what is
/// removed.
class SaveFolder {
 public:
  /// Creates the folder and cleans up after a killed job. Refuses a folder that is not writable or
  /// that a running job has locked. Cleanup can move a checkpoint, so call find_checkpoint()
  /// afterwards. If the job saves nothing, the folder that it created is removed.
  SaveFolder(World& world, Path path);

  const Path& path() const { return path_; }

  /// Writes a checkpoint, in place of any of the same iteration, makes it the latest and returns
  /// its folder. A failure leaves the earlier checkpoints as they were, and nothing half-written.
  Path save(TensorMemory& memory, const CheckpointContents& contents) const;

  /// See pruning.h. A failure to remove is only a warning.
  void prune(const Retention& retention) const;

  /// Removes checkpoints that are newer than the latest. A failure to remove is only a warning.
  void discard(std::span<const int64_t> iterations) const;

  /// If `resumed` is in this folder, makes it the latest, and renames the damaged checkpoints so
  /// that they are never tried again.
  void set_aside(std::span<const Damage> damage, const Path& resumed) const;

 private:
  friend class BackgroundSave;

  void on_rank_zero(const std::function<void()>& action) const;
  void clear_leftovers() const;

  /// Creates the temporary folder on rank 0. If --save was moved, it is created and locked again.
  void create_temp_folder(const CheckpointContents& contents,
                          std::optional<TempFolder>& temp_folder) const;

  /// Runs collective steps of a save. A failure removes the temporary folder.
  void saving(int64_t iteration, std::optional<TempFolder>& temp_folder,
              const std::function<void()>& steps) const;

  // These run on rank 0, on any thread.
  void lock_again(const CheckpointContents& contents) const;
  void commit(const TempFolder& temp_folder, const CheckpointContents& contents) const;

  World* world_;
  Path path_;
  std::unique_ptr<FolderLock> lock_;
};

/// The latest checkpoint of a --save folder, or `path` itself if that is a checkpoint. Returns
/// nullopt if there is none; but a folder whose latest checkpoint has been lost is refused, and so
/// is one that has only Megatron-DeepSpeed's.
std::optional<Path> find_checkpoint(const Path& path);

/// Only rank 0 looks, and tells the others. Another job may save a newer checkpoint at any time.
std::optional<Path> find_checkpoint(World& world, const Path& path);

/// A checkpoint of `save` that belongs to another run than `resumed`, and that continuing from
/// there would displace: the latest, or one that a later save could replace.
std::optional<Path> find_other_run(const Path& save, const Checkpoint& resumed);

}  // namespace megalith

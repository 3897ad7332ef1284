// The --save folder: iter_0000200/ for each checkpoint, and latest_checkpointed_iteration.txt.
// Wherever a job is killed, every folder with such a name is whole, and the latest can be found.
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
#include "checkpoint/save_layout.h"

namespace megalith {

struct Damage {
  Path path;            ///< Of a checkpoint, or of the file that names the latest.
  std::string problem;  ///< It names the file at fault.
};

struct Recovery {
  std::optional<Checkpoint> checkpoint;  ///< Verified. None if the folder has no iter_ folders.
  std::vector<Damage> damage;            ///< What was passed over on the way to it.
};

/// Tries a --save folder's latest checkpoint, then its ancestors from the newest down, and last
/// its descendants. All ranks share the checking and get the same answer. They refuse if none
/// is whole, and at one that is not damaged and yet cannot be read, as with a newer format.
Recovery recover(World& world, const Path& save, bool needs_optimizer_state);

/// The right to write checkpoints to a folder, which one job at a time has. All its ranks make the
/// same calls and fail together; the first holds the lock, and alone moves and removes folders.
class SaveFolder {
 public:
  /// Creates the folder and clears away what a killed job left. Refuses one that cannot be written
  /// or that a running job holds. Clearing can move a checkpoint, so call find_checkpoint() after.
  /// A job that saves nothing leaves nothing, and not even a folder that it created.
  SaveFolder(World& world, Path path);

  const Path& path() const { return path_; }

  /// Writes a checkpoint, in place of any of the same iteration, makes it the latest and returns
  /// its folder. A failure leaves the earlier checkpoints as they were, and nothing half-written.
  Path save(TensorMemory& memory, const CheckpointContents& contents) const;

  /// See remove_old_checkpoints(). What it cannot remove earns only a warning.
  void prune(const Retention& retention) const;

  /// Removes these, which lie beyond the latest. What it cannot remove earns only a warning.
  void discard(std::span<const int64_t> iterations) const;

  /// If the run goes on from a checkpoint of this folder, makes that the latest, and renames those
  /// that were passed over, so that they never count again.
  void set_aside(std::span<const Damage> damage, const Path& resumed) const;

 private:
  friend class BackgroundSave;

  void on_rank_zero(const std::function<void()>& action) const;
  void clear_leftovers() const;

  /// Creates the draft, on the first rank. A folder that was moved away is made and locked anew.
  void create_temp_folder(const CheckpointContents& contents,
                          std::optional<TempFolder>& temp_folder) const;

  /// Runs steps of a save that fail on all ranks or on none. A failure removes the draft.
  void saving(int64_t iteration, std::optional<TempFolder>& temp_folder,
              const std::function<void()>& steps) const;

  // These are for any thread of the first rank.
  void lock_again(const CheckpointContents& contents) const;
  void commit(const TempFolder& temp_folder, const CheckpointContents& contents) const;
  void remove_old(const Retention& retention) const;

  World* world_;
  Path path_;
  std::unique_ptr<FolderLock> lock_;
};

/// The latest checkpoint of a --save folder, or `path` itself if that is a checkpoint. Nothing if
/// there is none; but a folder whose latest checkpoint has been lost is refused, and so is one that
/// has only Megatron-DeepSpeed's.
std::optional<Path> find_checkpoint(const Path& path);

/// A checkpoint of `save` that belongs to another run than `resumed`, and that going on from there
/// would displace: the latest, or one that a later save could replace.
std::optional<Path> find_other_run(const Path& save, const Checkpoint& resumed);

/// Gives all ranks the first one's answer, since another job may save a newer checkpoint meanwhile.
std::optional<Path> find_checkpoint(World& world, const Path& path);

}  // namespace megalith

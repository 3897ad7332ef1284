// The --save folder: iter_0000200/ for each checkpoint, and latest_checkpointed_iteration.txt.
// Wherever a job is killed, every folder with such a name is whole, and the latest can be found.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "checkpoint/checkpoint.h"

namespace megalith {

/// Which checkpoints survive pruning.
struct Retention {
  std::optional<int64_t> last;   ///< So many, counting back from the latest; without it, all.
  std::optional<int64_t> every;  ///< And the iterations that are multiples of this.
};

/// The right to write checkpoints to a folder, which one job at a time has. All its ranks make the
/// same calls and fail together; the first holds the lock, and alone moves and removes folders.
class SaveFolder {
 public:
  /// Creates the folder and clears away what a killed job left. Refuses one that cannot be written
  /// or that a running job holds. Clearing can move a checkpoint, so call find_checkpoint() after.
  SaveFolder(World& world, Path path);
  SaveFolder(SaveFolder&&) = default;

  /// Takes away a folder that it created and that got nothing, as when the job is refused.
  ~SaveFolder();

  const Path& path() const { return path_; }

  /// Writes a checkpoint, in place of any of the same iteration, makes it the latest and returns
  /// its folder. A failure leaves the earlier checkpoints as they were, and nothing half-written.
  Path save(Device& device, const CheckpointContents& contents) const;

  /// Removes checkpoints that are older than the latest, and never any other.
  void prune(const Retention& retention) const;

 private:
  void on_first_rank(const std::function<void()>& action) const;
  void lock();
  void clear_leftovers() const;

  World* world_;
  Path path_;
  bool is_new_ = false;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_file_;
};

/// Those of the checkpoints in a --save folder.
std::set<int64_t> saved_iterations(const Path& save);

/// The latest checkpoint of a --save folder, or `path` itself if that is a checkpoint. Nothing if
/// there is none; but a folder whose latest checkpoint has been lost is refused, and so is one that
/// has only Megatron-DeepSpeed's.
std::optional<Path> find_checkpoint(const Path& path);

/// Gives all ranks the first one's answer, since another job may save a newer checkpoint meanwhile.
std::optional<Path> find_checkpoint(World& world, const Path& path);

}  // namespace megalith

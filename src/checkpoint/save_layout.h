// The names inside a --save folder, and what can be told from them without reading a checkpoint.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// The state of a checkpoint's folder, which is encoded in its name.
enum class FolderState {
  kCommitted,  ///< iter_0000200
  kPartial,    ///< It is being written or removed.
  /// It is complete, and being replaced by a new save of the same iteration. Network file systems
  /// cannot swap two folders atomically, so this name exists between the two renames.
  kReplaced,
  kDamaged,  ///< A run found it damaged and skipped it.
};

inline constexpr const char* kTrackerFile = "latest_checkpointed_iteration.txt";

/// A copy of the latest checkpoint's lineage, for when its manifest is lost.
inline constexpr const char* kLineageFile = "latest_checkpoint_lineage.json";

/// It marks an iter_ folder that is being pruned, or holds only files that no save wrote.
inline constexpr const char* kPrunedFile = "pruned.txt";

Path folder_of(const Path& save, int64_t iteration, FolderState state = FolderState::kCommitted);

/// The inverse of folder_of(); nullopt unless the name is that of `state`.
std::optional<int64_t> iteration_of(const Path& folder,
                                    FolderState state = FolderState::kCommitted);

std::set<int64_t> list_iterations(const Path& save, FolderState state = FolderState::kCommitted);

/// The iterations that can be loaded, and the folder of one of them.
std::set<int64_t> saved_iterations(const Path& save);
Path saved_folder(const Path& save, int64_t iteration);

/// The iteration that the tracker names, if there is one. It is a DamageError if that is not among
/// the `saved` ones.
std::optional<int64_t> read_tracker(const Path& save, const std::set<int64_t>& saved);
void write_tracker(const Path& save, int64_t iteration);

/// Whether we wrote this folder, even if one of its files is lost. Megatron's have the same names.
bool is_our_checkpoint(const Path& folder);

/// Refuses a folder of Megatron-DeepSpeed's checkpoints. Starting a new run there would lose them.
void refuse_megatron_checkpoints(const Path& save);

/// Whether the checkpoint lies directly in `save`, or is linked there under its iteration's name.
bool lies_in(const Path& checkpoint, const Path& save);

/// These two retry after an I/O error, and never mistake one for a missing file.
bool path_exists(const Path& path);
std::vector<Path> list_folder(const Path& folder);

/// For a path that another host has just created. NFS remembers for up to a minute that a name was
/// missing, and this makes it ask its server again.
void forget_cached_misses(const Path& path);

/// Which checkpoints survive pruning.
struct Retention {
  std::optional<int64_t> last;   ///< Keep this many: the latest and its ancestors. Default: all.
  std::optional<int64_t> every;  ///< Also keep multiples of this iteration.
  std::vector<int64_t> spared;   ///< Also keep these iterations.

  bool is_milestone(int64_t iteration) const { return every && iteration % *every == 0; }
};

}  // namespace megalith

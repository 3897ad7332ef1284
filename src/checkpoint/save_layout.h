// The names inside a --save folder, and what can be told from them without reading a checkpoint.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace megalith {

/// What the name of an iteration's folder says.
enum class FolderState {
  kCommitted,  ///< iter_0000200
  kPartial,    ///< It is being written or removed.
  /// It is whole, and another of its iteration is taking its place. Network file systems cannot
  /// swap two folders in one step, so it stands in between the two renames.
  kReplaced,
  kDamaged,  ///< A run has passed it over.
};

inline constexpr const char* kTrackerFile = "latest_checkpointed_iteration.txt";

/// A copy of the latest checkpoint's lineage, for when its manifest is lost.
inline constexpr const char* kLineageFile = "latest_checkpoint_lineage.json";

/// It marks an iter_ folder that has been pruned, and holds only files that no save wrote.
inline constexpr const char* kPrunedFile = "pruned.txt";

Path folder_of(const Path& save, int64_t iteration, FolderState state = FolderState::kCommitted);

/// The reverse: nothing unless the folder has the name of that state.
std::optional<int64_t> iteration_of(const Path& folder,
                                    FolderState state = FolderState::kCommitted);

std::set<int64_t> list_iterations(const Path& save, FolderState state = FolderState::kCommitted);

/// Those that can be loaded, and the folder from which one of them is.
std::set<int64_t> saved_iterations(const Path& save);
Path saved_folder(const Path& save, int64_t iteration);

/// The iteration that the tracker names, if there is one. It is a DamageError if that is not among
/// the `saved` ones.
std::optional<int64_t> read_tracker(const Path& save, const std::set<int64_t>& saved);
void write_tracker(const Path& save, int64_t iteration);

/// Whether we wrote this folder, even if one of its files is lost. Megatron's have the same names.
bool is_our_checkpoint(const Path& folder);

/// Starting afresh beside them, or saving among them, would lose the run that they hold.
void refuse_megatron_checkpoints(const Path& save);

/// Whether the checkpoint lies directly in `save`, or is linked there under its iteration's name.
bool lies_in(const Path& checkpoint, const Path& save);

/// These two try again after an I/O error, and never take one for absence.
bool path_exists(const Path& path);
std::vector<Path> list_folder(const Path& folder);

/// Which checkpoints survive pruning.
struct Retention {
  std::optional<int64_t> last;   ///< So many: the latest and its ancestors. Without it, all.
  std::optional<int64_t> every;  ///< And the iterations that are multiples of this.
  std::vector<int64_t> spared;   ///< And these.

  bool is_milestone(int64_t iteration) const { return every && iteration % *every == 0; }
};

/// Other files keep their place in a committed folder. From any other they move to a new one.
void remove_checkpoint(const Path& save, int64_t iteration,
                       FolderState state = FolderState::kCommitted);

/// Removes checkpoints of the latest one's run that lie before it, and never a link. Only an
/// ancestor that looks whole counts as kept. `retention.last` must be set.
void remove_old_checkpoints(const Path& save, const Retention& retention);

}  // namespace megalith

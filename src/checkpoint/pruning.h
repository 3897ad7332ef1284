// Removing checkpoints from a --save folder. Only what a save wrote is deleted: other files inside
// a checkpoint's folder stay, and so does whatever a link leads to.
#pragma once

#include <optional>
#include <vector>

#include "checkpoint/save_layout.h"

namespace megalith {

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

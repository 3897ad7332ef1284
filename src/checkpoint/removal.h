// Removes checkpoints from a --save folder. Only what a save wrote is deleted: other files inside
// a checkpoint's folder stay, and so does whatever a link leads to.
#pragma once

#include "checkpoint/save_layout.h"

namespace megalith {

/// Files that no save wrote are kept: in place for a committed folder, otherwise in a new folder.
void remove_checkpoint(const Path& save, int64_t iteration,
                       FolderState state = FolderState::kCommitted);

/// From then on the folder no longer counts as a checkpoint, so its files can go in any order.
void mark_as_pruned(const Path& folder);

}  // namespace megalith

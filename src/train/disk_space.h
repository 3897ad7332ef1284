// Checks before the first step that the --save folder has room for the run's checkpoints.
#pragma once

#include "train/job.h"

namespace megalith {

/// Refuses a file system without space for the next checkpoint, or for as many as --keep-last holds
/// at once. Warns if the checkpoints that are never pruned will fill it. Quotas are not checked.
void check_disk_space(const Job& job, int64_t checkpoint_bytes);

}  // namespace megalith

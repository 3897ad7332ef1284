// Whether the --save folder has room for a job's checkpoints, asked before the job trains.
#pragma once

#include "train/job.h"

namespace megalith {

/// Refuses a file system without room for the next checkpoint, or for as many as --keep-last holds
/// at once. Warns if those that are never pruned will fill it. Quotas go unseen.
void check_save_room(const Job& job, int64_t checkpoint_bytes);

}  // namespace megalith

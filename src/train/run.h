// The training loop: after each update it logs, evaluates, saves and pauses, in that order. From
// its start on, the process takes the signals of stop_signals.h as a request to pause.
#pragma once

#include <optional>

#include "train/job.h"

namespace megalith {

/// `save_folder` is the job's if that exists already. A new one is created only once the data and
/// the model have been accepted, so that a refused job leaves nothing behind.
void run_job(World& world, Device& device, Job job, std::optional<SaveFolder> save_folder);

}  // namespace megalith

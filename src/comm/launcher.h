// How this process was started: alone, or by mpiexec or srun as one rank of a job.
#pragma once

#include <memory>
#include <optional>

#include "comm/world.h"

namespace megalith {

/// Starts MPI only under a launcher of several ranks. Refuses if MPI then joins no others, where
/// each process would otherwise run the whole job by itself.
///
/// On all ranks but the first, `stdout` and `stderr` lead nowhere from then on. Descriptor 2 stays
/// as it is, for failures and for the last words of libraries.
///
/// A job that gives a timeout is in its start-up from here on, and must make progress.
std::unique_ptr<World> join_world(std::optional<double> timeout_minutes = {});

/// Refuses a world of one process where the environment plans for more, as in a job script that
/// forgets its launcher. Other commands than `train` may well run alone there.
void refuse_to_train_alone(const World& world);

}  // namespace megalith

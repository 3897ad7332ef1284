// The life of this process as a rank: it joins the other ranks that mpiexec or srun started, runs
// the watchdog and the death reporter beside them, and agrees with them on the job's exit status.
#pragma once

#include <memory>
#include <optional>

#include "cluster/death_reporter.h"
#include "cluster/watchdog.h"
#include "comm/failure.h"
#include "comm/heartbeat.h"

namespace megalith {

class RankSession {
 public:
  RankSession() = default;
  RankSession(const RankSession&) = delete;
  RankSession& operator=(const RankSession&) = delete;

  /// Finalizes MPI, or ends the process if that hangs.
  ~RankSession();

  /// Initializes MPI if a launcher started several ranks. Refuses if MPI then finds no others,
  /// since each process would run the whole job alone. With a timeout, the start-up must make
  /// progress.
  ///
  /// On all ranks but rank 0, `stdout` and `stderr` then go to /dev/null. Descriptor 2 stays open,
  /// for failures and for the messages of libraries.
  void join(std::optional<double> timeout_minutes = {});

  /// A single process until join() replaces it.
  World& world() const { return *world_; }

  /// Every rank's last call, whether or not it failed. Rank 0 prints the job's failure, and all
  /// return its exit status. If this rank failed while the others still run, it aborts the job.
  int finish(const Failure& own);

 private:
  void start_ranks(std::optional<double> timeout_minutes);

  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  std::unique_ptr<World> world_ = std::make_unique<World>(1, 0, heartbeat_);
  std::optional<DeathReporter> death_reporter_;
  std::optional<Watchdog> watchdog_;
};

/// Refuses a single process where the environment expects several, as in a job script that forgets
/// its launcher. Only training calls it: other commands may well run alone there.
void refuse_to_train_alone(const World& world);

}  // namespace megalith

// Detects ranks that are started twice or never.
#pragma once

#include <cstdio>
#include <memory>
#include <string_view>

#include "cluster/deadline.h"
#include "cluster/death_reporter.h"
#include "comm/heartbeat.h"

namespace megalith {

/// The seconds allowed for MPI_Init or MPI_Finalize: at least 10, since neither shows progress.
double mpi_init_timeout(const Heartbeat& heartbeat);

/// Guards MPI_Init, which hangs if a rank is never started, and may hang if one is started twice.
class StartGuard {
 public:
  /// Refuses if another process on this host is starting as the same `rank` of the same job. Ends
  /// the process with a message if the guard still exists after MEGALITH_START_TIMEOUT seconds,
  /// which defaults to mpi_init_timeout().
  StartGuard(std::string_view rank, const Heartbeat& heartbeat, DeathReporter& reporter);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> rank_lock_;
  Deadline deadline_;
};

}  // namespace megalith

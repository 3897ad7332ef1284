// This rank's place among the ranks of its host, and so its share of the machine.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/world.h"

namespace megalith {

struct LocalRank {
  int local_rank = 0;
  int cores = 1;       ///< At least one, however many ranks share them.
  int idle_cores = 0;  ///< Of this host, that the launcher bound no rank to.
  int hosts = 1;       ///< Of the whole job.
};

LocalRank take_seat(World& world);

/// The seat of the `own`-th rank of a host, from the cores that each rank there is allowed. A core
/// is shared among all that may use it, and `quota` among all ranks.
LocalRank seat_among(std::span<const std::vector<int>> allowed, int own, int quota);

}  // namespace megalith

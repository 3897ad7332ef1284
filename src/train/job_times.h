// Summarizes the timers of all ranks by reductions, so that no rank holds those of all the others.
#pragma once

#include "comm/world.h"
#include "monitor/records.h"

namespace megalith {

/// Collective. With `lists_ranks`, rank 0 does gather every rank's times.
JobTimes reduce_times(World& world, const PhaseTimes& own, bool lists_ranks);

}  // namespace megalith

#include "train/job_times.h"

#include <algorithm>
#include <cmath>

#include "base/machine.h"

namespace megalith {
namespace {

std::string times_to_bytes(const PhaseTimes& times) {
  return {reinterpret_cast<const char*>(times.seconds.data()), sizeof times.seconds};
}

PhaseTimes times_from_bytes(const std::string& bytes) {
  PhaseTimes times;
  bytes.copy(reinterpret_cast<char*>(times.seconds.data()), sizeof times.seconds);
  return times;
}

/// Reduces each phase's time over all ranks with `choose`.
template <class Choose>
PhaseTimes choose_times(World& world, const PhaseTimes& own, Choose choose) {
  const auto combine = [&](const std::string& lower, const std::string& higher) {
    PhaseTimes chosen = times_from_bytes(lower);
    const PhaseTimes other = times_from_bytes(higher);
    std::ranges::transform(chosen.seconds, other.seconds, chosen.seconds.begin(), choose);
    return times_to_bytes(chosen);
  };
  return times_from_bytes(world.all_reduce(times_to_bytes(own), combine));
}

JobTimes::Slowest find_slowest(World& world, const PhaseTimes& own) {
  const int64_t microseconds =
      std::llround(1e6 * (own[Phase::kBatch] + own[Phase::kForward] + own[Phase::kBackward]));
  const int64_t most = world.max(microseconds);
  const int rank = world.first_rank_where(microseconds == most).value_or(0);
  // By bisection: the least time that half of the ranks do not exceed.
  int64_t median = world.min(microseconds);
  for (int64_t upper = most; median < upper;) {
    const int64_t middle = (median + upper) / 2;
    if (2 * world.sum(microseconds <= middle ? 1 : 0) >= world.size()) {
      upper = middle;
    } else {
      median = middle + 1;
    }
  }
  return {rank, world.broadcast(host_name(), rank), static_cast<double>(most) / 1e6,
          static_cast<double>(median) / 1e6};
}

}  // namespace

JobTimes reduce_times(World& world, const PhaseTimes& own, bool lists_ranks) {
  JobTimes times{
      .least = choose_times(world, own,
                            [](double a, double b) { return b == 0 || (a > 0 && a < b) ? a : b; }),
      .most = choose_times(world, own, [](double a, double b) { return std::max(a, b); })};
  if (world.size() > 1) times.slowest = find_slowest(world, own);
  if (!lists_ranks) return times;
  for (const std::string& bytes : world.gather(times_to_bytes(own)))
    times.ranks.push_back(times_from_bytes(bytes));
  return times;
}

}  // namespace megalith

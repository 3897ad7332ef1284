// Lower bounds on a candidate's step time, for the search. They come from dry runs of a model of a
// few blocks, and are cached, since many candidates need the same ones.
#pragma once

#include <limits>
#include <map>
#include <tuple>

#include "plan/plan.h"

namespace megalith {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

/// What a lower bound takes into account. Each includes those before it.
enum class Bound { kModelParallelism, kDataParallelism, kRecomputation };

inline auto key_of(const MeshShape& mesh) {
  return std::tuple(mesh.tensor, mesh.sequence, mesh.context, mesh.pipeline, mesh.experts);
}

/// Everything that the search varies, except the pipeline schedule.
inline auto key_of(const Workload& workload) {
  const Layout& layout = workload.engine.layout;
  return std::tuple(key_of(layout.mesh), layout.zero_stage, layout.mesh.shards,
                    layout.recomputation.granularity, layout.recomputation.offloads,
                    layout.recomputation.chunk_tokens, layout.offload.optimizer,
                    layout.offload.parameters, workload.micro_batch_size, layout.overlap_chunks);
}

using WorkloadKey = decltype(key_of(Workload()));

/// The value under `key`, which is computed the first time.
template <class Map, class Compute>
auto memoized(Map& known, const typename Map::key_type& key, const Compute& compute) {
  auto place = known.find(key);
  if (place == known.end()) place = known.emplace(key, compute()).first;
  return place->second;
}

/// The same workload under plain 1F1B.
Workload with_plain_schedule(Workload workload);

class LowerBounds {
 public:
  LowerBounds(const Cluster& cluster, DryRunner& dry_runner)
      : cluster_(cluster), dry_runner_(dry_runner) {}

  /// With equal stages and instant messages between them. It is kNever if the weights and their
  /// state alone do not fit.
  double step_time(const Workload& workload, Bound bound);

  /// The seconds of that time for which the stages are idle, under the tightest bound.
  double bubble(const Workload& workload);

 private:
  struct Estimate {
    double micro_batch = 0;     ///< In seconds.
    double rest_of_update = 0;  ///< Likewise.
    double state_bytes = 0;     ///< The weights, gradients and optimizer state on the device.
  };

  double seconds_of(const Costs& costs) const { return time_of(costs, cluster_.speeds).total(); }
  double idle_time(const Workload& workload);
  Estimate mean_stage(const Workload& workload, Bound bound);
  Estimate estimate_whole_model(const Workload& workload);

  const Cluster& cluster_;
  DryRunner& dry_runner_;
  std::map<WorkloadKey, Estimate> whole_models_;
  std::map<std::tuple<int64_t, int64_t, bool, bool, int64_t>, double> idle_times_;
};

}  // namespace megalith

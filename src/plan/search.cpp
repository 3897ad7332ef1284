// Branch and bound, since there are far too many candidates to plan them all. They are visited in
// order of a lower bound on their step time, until the bound exceeds the best times found. A bound
// is made tighter, which takes more dry runs, only when its turn comes. Before a candidate is
// planned, its lower-memory variants, which many candidates share, must fit.
#include "plan/search.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "models/registry.h"
#include "ops/parallel/token_chunks.h"

namespace megalith {
namespace {

constexpr size_t kMaxResults = 5;
constexpr double kNever = std::numeric_limits<double>::infinity();

auto key_of(const MeshShape& mesh) {
  return std::tuple(mesh.tensor, mesh.sequence, mesh.context, mesh.pipeline, mesh.experts);
}

/// Everything that the search varies, except the pipeline schedule.
auto key_of(const Workload& workload) {
  const Layout& layout = workload.engine.layout;
  return std::tuple(key_of(layout.mesh), layout.zero_stage, layout.mesh.shards,
                    layout.recomputation.granularity, layout.recomputation.offloads,
                    layout.recomputation.chunk_tokens, layout.offload.optimizer,
                    layout.offload.parameters, workload.micro_batch_size, layout.overlap_chunks);
}

using Key = decltype(key_of(Workload()));

Workload with_candidate(Workload workload, const Candidate& candidate) {
  workload.engine.layout = candidate.layout;
  workload.micro_batch_size = candidate.micro_batch_size;
  return workload;
}

/// Variants that use less memory, smallest first: [2] has the plain 1F1B schedule, [1] also a
/// micro-batch size of 1, and [0] also full recomputation. A higher ZeRO stage may use more, for
/// its further communicator.
std::array<Workload, 3> low_memory_variants(Workload workload) {
  std::array forms = {workload, workload, workload};
  Layout& layout = workload.engine.layout;
  layout.chunks = 1;
  layout.zero_bubble = layout.eager_1f1b = false;
  forms[2] = workload;
  workload.micro_batch_size = 1;
  forms[1] = workload;
  if (layout.recomputation.chunk_tokens == 0)
    layout.recomputation.granularity = Recomputation::Granularity::kFull;
  forms[0] = workload;
  return forms;
}

/// What a lower bound takes into account. Each includes those before it.
enum Bound { kModelParallelism, kDataParallelism, kRecomputation };

/// Without what the bound ignores, so that many candidates share the same dry runs.
Workload simplified(Workload workload, Bound bound) {
  Layout& layout = workload.engine.layout;
  layout.chunks = 1;
  layout.zero_bubble = layout.eager_1f1b = false;
  if (bound < kRecomputation) layout.recomputation = {};
  if (bound < kDataParallelism) {
    layout.mesh.data *= std::exchange(layout.mesh.pipeline, 1);
    layout.zero_stage = layout.mesh.shards = 0;
    layout.offload = {};
  }
  return workload;
}

/// Blocks of one kind cost the same.
struct BlockKind {
  size_t stack = 0;
  int64_t experts = 1;
  bool has_delta_net = false;

  auto operator<=>(const BlockKind&) const = default;
};

/// With one dense block of softmax attention in each stack, and one more of the kind `added`.
ModelConfigPtr smallest_model(const ModelConfig& model, std::optional<BlockKind> added = {}) {
  std::unique_ptr<ModelConfig> smallest = clone(model);
  std::vector<int64_t> depths(model.depths().size(), 1);
  if (added) ++depths[added->stack];
  smallest->set_depths(depths);
  smallest->mtp.layers = 0;
  smallest->experts.counts.clear();
  if (added && added->experts > 1) {
    smallest->experts.counts.assign(smallest->blocks(), 1);
    smallest->experts.counts[added->stack] = added->experts;
  }
  smallest->delta_net.is_enabled = added && added->has_delta_net;
  smallest->delta_net.attention_layers = {1};
  return smallest;
}

/// By kind; -1 for a dense block that the smallest model has and this one lacks.
std::map<BlockKind, double> blocks_beyond_smallest(const ModelConfig& model) {
  std::map<BlockKind, double> counts;
  const std::vector<int64_t> depths = model.depths();
  int64_t block = 0;
  for (size_t stack = 0; stack < depths.size(); ++stack) {
    --counts[{stack}];
    for (int64_t i = 0; i < depths[stack]; ++i, ++block)
      ++counts[{stack, model.experts.count_in(block), model.delta_net.is_in(block)}];
  }
  return counts;
}

/// The value under `key`, which is computed the first time.
template <class Map, class Compute>
auto memoized(Map& known, const typename Map::key_type& key, const Compute& compute) {
  auto place = known.find(key);
  if (place == known.end()) place = known.emplace(key, compute()).first;
  return place->second;
}

class Search {
 public:
  explicit Search(const Cluster& cluster)
      : cluster_(cluster), dry_runner_(cluster.rank, cluster.speeds) {}

  /// The step time with equal stages and instant messages between them; kNever if the weights and
  /// their state alone do not fit.
  double lower_bound(const Workload& workload, Bound bound) {
    const Estimate stage = mean_stage(workload, bound);
    const double passes = static_cast<double>(workload.micro_batches()) + idle_time(workload);
    if (bound < kDataParallelism) return passes * stage.micro_batch;
    const bool holds_state = stage.state_bytes <= static_cast<double>(cluster_.rank.memory_bytes);
    return holds_state ? passes * stage.micro_batch + stage.rest_of_update : kNever;
  }

  /// Keeps the candidate if it fits and is among the best so far.
  void consider(const Workload& workload, const std::string& flags) {
    const auto rival = std::ranges::find(
        results_, key_of(workload.mesh()),
        [](const SearchResult& result) { return key_of(result.plan.workload.mesh()); });
    const double to_beat = rival == results_.end() ? slowest_time() : step_time(*rival);
    if (lower_bound(workload, kRecomputation) >= to_beat) return;
    if (!may_fit(workload) || !may_win(workload, to_beat)) return;
    Plan plan = make_plan(dry_runner_, workload, cluster_.speeds);
    if (!fits(plan.device_bytes) || plan.time.total() >= to_beat) return;
    if (rival != results_.end()) results_.erase(rival);
    results_.push_back({flags, std::move(plan)});
    std::ranges::sort(results_, {}, step_time);
    if (results_.size() > kMaxResults) results_.pop_back();
  }

  /// The time that a candidate on a new mesh has to beat.
  double slowest_time() const {
    return results_.size() < kMaxResults ? kNever : step_time(results_.back());
  }

  const std::vector<SearchResult>& results() const { return results_; }

 private:
  struct Estimate {
    double micro_batch = 0;     ///< In seconds.
    double rest_of_update = 0;  ///< Likewise.
    double state_bytes = 0;     ///< The weights, gradients and optimizer state on the device.
  };

  static double step_time(const SearchResult& result) { return result.plan.time.total(); }

  bool fits(int64_t bytes) const { return bytes <= cluster_.rank.memory_bytes; }

  double seconds_of(const Costs& costs) const { return time_of(costs, cluster_.speeds).total(); }

  double idle_time(const Workload& workload) {
    const Layout& layout = workload.engine.layout;
    const int64_t count = workload.micro_batches();
    return memoized(
        idle_times_,
        {layout.mesh.pipeline, layout.chunks, layout.zero_bubble, layout.eager_1f1b, count},
        [&] { return idle_micro_batches(layout, count); });
  }

  /// Extrapolated from micro-batches of one sample and of two. That errs on the low side, since a
  /// larger micro-batch hides more communication only until none is left.
  Estimate mean_stage(const Workload& workload, Bound bound) {
    Workload simple = simplified(workload, bound);
    if (const MeshShape& mesh = workload.mesh(); mesh.tensor > 1) {
      const int64_t tokens = workload.micro_batch_size * workload.engine.seq_length;
      simple.engine.layout.overlap_chunks =
          usual_token_chunks(cluster_.rank.kind, tokens / (mesh.sequence * mesh.context));
    }
    const auto estimate_for = [&](int64_t micro_batch_size) {
      simple.micro_batch_size = micro_batch_size;
      return memoized(whole_models_, key_of(simple), [&] { return estimate_whole_model(simple); });
    };
    Estimate whole = estimate_for(1);
    if (const auto samples = static_cast<double>(workload.micro_batch_size); samples > 1) {
      const Estimate of_two = estimate_for(2);
      for (const auto part : {&Estimate::micro_batch, &Estimate::rest_of_update})
        whole.*part += (samples - 1) * (of_two.*part - whole.*part);
      whole.rest_of_update = std::max(whole.rest_of_update, 0.0);
    }
    const auto stages = static_cast<double>(workload.mesh().pipeline);
    return {whole.micro_batch / stages, whole.rest_of_update / stages, whole.state_bytes / stages};
  }

  /// On a single stage, extrapolated from the smallest model and one block of each kind.
  Estimate estimate_whole_model(const Workload& workload) {
    Workload small = workload;
    small.engine.layout.mesh.pipeline = 1;
    small.global_batch_size = 2 * small.micro_batch_size * small.mesh().data;
    const auto estimate_for = [&](const ModelConfigPtr& model) -> Estimate {
      small.engine.model = model;
      const DryRun rank = dry_runner_.run(small, 0);
      const RankMemory& memory = rank.memory;
      const double micro_batch = seconds_of(rank.micro_batch);
      return {micro_batch, seconds_of(rank.update) - 2 * micro_batch,
              static_cast<double>(memory.peak - memory.activations - memory.workspace)};
    };
    const ModelConfig& whole_model = *workload.engine.model;
    const Estimate base = estimate_for(smallest_model(whole_model));
    Estimate whole = base;
    for (const auto& [kind, count] : blocks_beyond_smallest(whole_model)) {
      const Estimate more = estimate_for(smallest_model(whole_model, kind));
      for (const auto part :
           {&Estimate::micro_batch, &Estimate::rest_of_update, &Estimate::state_bytes})
        whole.*part += count * (more.*part - base.*part);
    }
    return whole;
  }

  bool may_fit(const Workload& workload) {
    return std::ranges::all_of(low_memory_variants(workload), [&](const Workload& form) {
      return memoized(first_stage_fits_, key_of(form),
                      [&] { return fits(dry_runner_.run(form, 0).memory.on_device()); });
    });
  }

  /// The last stage has the head, and so is most often the slowest.
  bool may_win(const Workload& workload, double to_beat) {
    const DryRun last = dry_runner_.run(workload, workload.mesh().pipeline - 1);
    const double bubble = idle_time(workload) * mean_stage(workload, kRecomputation).micro_batch;
    return fits(last.memory.on_device()) && seconds_of(last.update) + bubble < to_beat;
  }

  Cluster cluster_;
  DryRunner dry_runner_;
  std::map<Key, Estimate> whole_models_;
  std::map<std::tuple<int64_t, int64_t, bool, bool, int64_t>, double> idle_times_;
  std::map<Key, bool> first_stage_fits_;
  std::vector<SearchResult> results_;
};

/// Offloading to the host saves nothing on a CPU, and NVMe saves no more GPU memory than the host
/// does. An FPDT chunk as long as the sequence saves nothing either.
bool may_help(const Layout& layout, const Workload& workload, const Hardware& hardware) {
  const bool uses_host = layout.recomputation.offloads || layout.offload.uses(MemoryTier::kHost);
  if (hardware.kind == DeviceKind::kCpu ? uses_host : layout.offload.uses(MemoryTier::kDisk))
    return false;
  const bool stays_on_device =
      workload.optimizer.kind == OptimizerKind::kMuon || workload.engine.master_type != DType::kF32;
  if (layout.offload.any() && stays_on_device) return false;
  return layout.recomputation.chunk_tokens < workload.engine.seq_length;
}

void consider_all(Search& best, const Workload& workload,
                  std::span<const Candidate* const> candidates) {
  using Entry = std::tuple<double, Bound, const Candidate*>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  const auto add = [&](const Candidate* candidate, Bound bound) {
    queue.emplace(best.lower_bound(with_candidate(workload, *candidate), bound), bound, candidate);
  };
  for (const Candidate* candidate : candidates) add(candidate, kModelParallelism);
  while (!queue.empty()) {
    const auto [seconds, bound, candidate] = queue.top();
    if (seconds >= best.slowest_time()) break;
    queue.pop();
    if (bound == kRecomputation) {
      best.consider(with_candidate(workload, *candidate), candidate->flags);
    } else {
      add(candidate, static_cast<Bound>(bound + 1));
    }
  }
}

}  // namespace

std::vector<SearchResult> search(const Workload& workload, std::span<const Candidate> candidates,
                                 const Cluster& cluster) {
  std::map<int, std::vector<const Candidate*>> fallbacks;
  for (const Candidate& candidate : candidates) {
    if (may_help(candidate.layout, workload, cluster.rank))
      fallbacks[candidate.fallback].push_back(&candidate);
  }
  Search best(cluster);
  for (const auto& [fallback, group] : fallbacks) {
    if (best.results().empty()) consider_all(best, workload, group);
  }
  if (best.results().empty()) {
    refuse(
        "no layout of --world-size {} fits --memory-gib {:.4g}; try more ranks, more memory or a "
        "shorter --seq-length",
        candidates.front().layout.mesh.ranks(),
        static_cast<double>(cluster.rank.memory_bytes) / kGiB);
  }
  return best.results();
}

}  // namespace megalith

// Branch and bound, since there are far too many candidates to plan them all. They are visited in
// order of a lower bound on their step time, until the bound exceeds the best times found. A bound
// is made tighter, which takes more dry runs, only when its turn comes. Before a candidate is
// planned, its lower-memory variants, which many candidates share, must fit.
#include "plan/search.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "plan/lower_bounds.h"

namespace megalith {
namespace {

constexpr size_t kMaxResults = 5;

Workload with_candidate(Workload workload, const Candidate& candidate) {
  workload.engine.layout = candidate.layout;
  workload.micro_batch_size = candidate.micro_batch_size;
  return workload;
}

/// Variants that use less memory, smallest first. Each must fit if the workload does. The ZeRO
/// stage stays, since a higher one may use more memory, for its further communicator.
std::array<Workload, 3> low_memory_variants(const Workload& workload) {
  const Workload plain = with_plain_schedule(workload);
  Workload one_sample = plain;
  one_sample.micro_batch_size = 1;
  Workload recomputed = one_sample;
  Recomputation& recomputation = recomputed.engine.layout.recomputation;
  if (recomputation.chunk_tokens == 0)
    recomputation.granularity = Recomputation::Granularity::kFull;
  return {recomputed, one_sample, plain};
}

class Search {
 public:
  explicit Search(const Cluster& cluster)
      : cluster_(cluster),
        dry_runner_(cluster.rank, cluster.speeds),
        bounds_(cluster_, dry_runner_) {}

  /// Visits the candidates until none is left that could be among the best.
  void visit(const Workload& workload, std::span<const Candidate* const> candidates) {
    using Entry = std::tuple<double, Bound, const Candidate*>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    const auto add = [&](const Candidate* candidate, Bound bound) {
      queue.emplace(bounds_.step_time(with_candidate(workload, *candidate), bound), bound,
                    candidate);
    };
    for (const Candidate* candidate : candidates) add(candidate, Bound::kModelParallelism);
    while (!queue.empty()) {
      const auto [seconds, bound, candidate] = queue.top();
      if (seconds >= slowest_time()) break;
      queue.pop();
      if (bound == Bound::kRecomputation) {
        consider(with_candidate(workload, *candidate), candidate->flags);
      } else {
        add(candidate, static_cast<Bound>(static_cast<int>(bound) + 1));
      }
    }
  }

  const std::vector<SearchResult>& results() const { return results_; }

 private:
  /// Keeps the candidate if it fits and is among the best so far.
  void consider(const Workload& workload, const std::string& flags) {
    const auto rival = std::ranges::find(
        results_, key_of(workload.mesh()),
        [](const SearchResult& result) { return key_of(result.plan.workload.mesh()); });
    const double to_beat = rival == results_.end() ? slowest_time() : step_time(*rival);
    if (bounds_.step_time(workload, Bound::kRecomputation) >= to_beat) return;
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

  static double step_time(const SearchResult& result) { return result.plan.time.total(); }

  bool fits(int64_t bytes) const { return bytes <= cluster_.rank.memory_bytes; }

  bool may_fit(const Workload& workload) {
    return std::ranges::all_of(low_memory_variants(workload), [&](const Workload& variant) {
      return memoized(first_stage_fits_, key_of(variant),
                      [&] { return fits(dry_runner_.run(variant, 0).memory.on_device()); });
    });
  }

  /// The last stage has the head, and so is most often the slowest.
  bool may_win(const Workload& workload, double to_beat) {
    const DryRun last = dry_runner_.run(workload, workload.mesh().pipeline - 1);
    const double seconds = time_of(last.update, cluster_.speeds).total() + bounds_.bubble(workload);
    return fits(last.memory.on_device()) && seconds < to_beat;
  }

  Cluster cluster_;
  DryRunner dry_runner_;
  LowerBounds bounds_;
  std::map<WorkloadKey, bool> first_stage_fits_;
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
    if (best.results().empty()) best.visit(workload, group);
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

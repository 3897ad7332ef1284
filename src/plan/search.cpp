// There are far too many choices to plan them all. So they are taken in the order of a time that
// none can beat, until that is no better than what has been found; and before a choice is planned,
// leaner forms of it, which many choices share, must fit.
#include "plan/search.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/integers.h"
#include "plan/prediction.h"

namespace megalith {
namespace {

constexpr size_t kFindings = 5;
constexpr double kNever = std::numeric_limits<double>::infinity();

auto key_of(const MeshShape& mesh) {
  return std::tuple(mesh.tensor, mesh.sequence, mesh.pipeline, mesh.experts);
}

/// Everything that a search varies but the schedule.
auto key_of(const Workload& workload) {
  const Layout& layout = workload.engine.layout;
  return std::tuple(key_of(layout.mesh), layout.zero_stage, layout.recomputation.granularity,
                    layout.recomputation.offloads, layout.recomputation.chunk_tokens,
                    layout.offload.optimizer, layout.offload.parameters, workload.micro_batch_size);
}

using Key = decltype(key_of(Workload()));

Workload with_choice(Workload workload, const Choice& choice) {
  workload.engine.layout = choice.layout;
  workload.micro_batch_size = choice.micro_batch_size;
  return workload;
}

/// With the schedule that holds the fewest activations, then also with micro-batches of one, and
/// then also with all the sharding and recomputation that there is. The leanest comes first.
std::array<Workload, 3> leaner_forms(Workload workload) {
  std::array<Workload, 3> forms;
  Layout& layout = workload.engine.layout;
  layout.chunks = 1;
  layout.zero_bubble = false;
  forms[2] = workload;
  workload.micro_batch_size = 1;
  forms[1] = workload;
  if (layout.zero_stage > 0) layout.zero_stage = 3;
  if (layout.recomputation.chunk_tokens == 0)
    layout.recomputation.granularity = Recomputation::Granularity::kFull;
  forms[0] = workload;
  return forms;
}

/// Without the sharding, recomputation and offloading that cost time.
Workload fastest_form(Workload workload) {
  Layout& layout = workload.engine.layout;
  layout.zero_stage = std::min<int64_t>(layout.zero_stage, 1);
  layout.recomputation = {};
  layout.offload = {};
  return workload;
}

/// Whether a block is in the second of two stacks, and its experts. Such blocks cost the same.
using BlockKind = std::pair<bool, int64_t>;

/// With one plain block in each stack.
ModelSettings smallest_form(ModelSettings model) {
  model.layers = 1;
  model.decoder_layers = model.has_two_stacks() ? 1 : 0;
  model.experts.counts.clear();
  return model;
}

ModelSettings with_block(ModelSettings smallest, const BlockKind& kind) {
  const auto [is_second, experts] = kind;
  ++(is_second ? smallest.decoder_layers : smallest.layers);
  if (experts == 1) return smallest;
  smallest.experts.counts.assign(smallest.blocks(), 1);
  smallest.experts.counts[is_second ? 1 : 0] = experts;
  return smallest;
}

/// By kind; -1 for a plain block that the smallest form has and this model lacks.
std::map<BlockKind, double> blocks_beyond_smallest(const ModelSettings& model) {
  std::map<BlockKind, double> counts = {{{false, 1}, -1}};
  if (model.has_two_stacks()) counts[{true, 1}] = -1;
  for (int64_t block = 0; block < model.blocks(); ++block)
    ++counts[{block >= model.layers, model.experts.count_in(block)}];
  return counts;
}

/// The value under `key`, which is computed the first time.
template <class Map, class Compute>
auto remembered(Map& known, const typename Map::key_type& key, const Compute& compute) {
  auto place = known.find(key);
  if (place == known.end()) place = known.emplace(key, compute()).first;
  return place->second;
}

class Search {
 public:
  explicit Search(const Cluster& cluster) : cluster_(cluster), rehearser_(cluster.rank) {}

  /// The time if the stages were all alike, and their messages to each other took none.
  double least_time(const Workload& workload) {
    const auto [update, micro_batch] =
        remembered(whole_models_, key_of(workload), [&] { return time_whole_model(workload); });
    return (update + idle_time(workload) * micro_batch) /
           static_cast<double>(workload.mesh().pipeline);
  }

  /// Keeps the choice if it fits and is among the best so far.
  void consider(const Workload& workload, const std::string& flags) {
    const auto rival = std::ranges::find(
        findings_, key_of(workload.mesh()),
        [](const Finding& finding) { return key_of(finding.plan.workload.mesh()); });
    const double to_beat = rival == findings_.end() ? slowest_time() : time_of_finding(*rival);
    if (to_beat < kNever && least_time(workload) >= to_beat) return;
    if (!may_fit(workload) || !may_win(workload, to_beat)) return;
    Plan plan = make_plan(rehearser_, workload, cluster_.speeds);
    if (!fits(plan.device_bytes) || plan.time.total() >= to_beat) return;
    if (rival != findings_.end()) findings_.erase(rival);
    findings_.push_back({flags, std::move(plan)});
    std::ranges::sort(findings_, {}, time_of_finding);
    if (findings_.size() > kFindings) findings_.pop_back();
  }

  /// What a choice on another mesh has to beat.
  double slowest_time() const {
    return findings_.size() < kFindings ? kNever : time_of_finding(findings_.back());
  }

  const std::vector<Finding>& findings() const { return findings_; }

 private:
  struct Seconds {
    double update = 0;
    double micro_batch = 0;
  };

  static double time_of_finding(const Finding& finding) { return finding.plan.time.total(); }

  bool fits(int64_t bytes) const { return bytes <= cluster_.rank.memory_bytes; }

  Seconds seconds_of(const DryRun& rank, const MeshShape& mesh) const {
    return {time_of(rank.update, mesh, cluster_.speeds).total(),
            time_of(rank.micro_batch, mesh, cluster_.speeds).total()};
  }

  double idle_time(const Workload& workload) {
    const Layout& layout = workload.engine.layout;
    const int64_t count = workload.micro_batches();
    return remembered(idle_times_, {layout.mesh.pipeline, layout.chunks, layout.zero_bubble, count},
                      [&] { return idle_micro_batches(layout, count); });
  }

  /// On a single stage, from the smallest model and what one block of each kind adds to that.
  Seconds time_whole_model(const Workload& workload) {
    Workload small = leaner_forms(workload).back();
    small.engine.layout.mesh.pipeline = 1;
    const auto seconds_for = [&](const ModelSettings& model) {
      small.engine.model = model;
      return seconds_of(rehearser_.rehearse(small, 0), workload.mesh());
    };
    const ModelSettings least = smallest_form(workload.engine.model);
    const Seconds base = seconds_for(least);
    Seconds whole = base;
    for (const auto& [kind, count] : blocks_beyond_smallest(workload.engine.model)) {
      const Seconds more = seconds_for(with_block(least, kind));
      whole.update += count * (more.update - base.update);
      whole.micro_batch += count * (more.micro_batch - base.micro_batch);
    }
    return whole;
  }

  bool may_fit(const Workload& workload) {
    return std::ranges::all_of(leaner_forms(workload), [&](const Workload& form) {
      return remembered(first_stage_fits_, key_of(form),
                        [&] { return fits(rehearser_.rehearse(form, 0).memory.on_device()); });
    });
  }

  /// The last stage has the head, and so is most often the slowest.
  bool may_win(const Workload& workload, double to_beat) {
    const DryRun last = rehearser_.rehearse(workload, workload.mesh().pipeline - 1);
    return fits(last.memory.on_device()) && seconds_of(last, workload.mesh()).update < to_beat;
  }

  Cluster cluster_;
  DryRunner rehearser_;
  std::map<Key, Seconds> whole_models_;
  std::map<std::tuple<int64_t, int64_t, bool, int64_t>, double> idle_times_;
  std::map<Key, bool> first_stage_fits_;
  std::vector<Finding> findings_;
};

/// The host's memory frees nothing on a CPU, and a disk frees no more than that does on a GPU. Nor
/// does a chunk help that holds a whole sequence.
bool may_help(const Layout& layout, const Workload& workload, const Hardware& hardware) {
  const bool uses_host = layout.recomputation.offloads || layout.offload.uses(MemoryTier::kHost);
  if (hardware.kind == DeviceKind::kCpu ? uses_host : layout.offload.uses(MemoryTier::kDisk))
    return false;
  const bool stays_on_device =
      workload.optimizer.kind == OptimizerKind::kMuon || workload.engine.master_type != DType::kF32;
  if (layout.offload.any() && stays_on_device) return false;
  return layout.recomputation.chunk_tokens < workload.engine.seq_length;
}

void consider_all(Search& best, const Workload& workload, std::span<const Choice* const> choices) {
  std::vector<std::pair<double, const Choice*>> queue;
  for (const Choice* choice : choices) {
    queue.emplace_back(best.least_time(fastest_form(with_choice(workload, *choice))), choice);
  }
  std::ranges::sort(queue);
  for (const auto& [least_time, choice] : queue) {
    if (least_time >= best.slowest_time()) break;
    best.consider(with_choice(workload, *choice), choice->flags);
  }
}

}  // namespace

std::vector<Finding> search(const Workload& workload, std::span<const Choice> choices,
                            const Cluster& cluster) {
  std::map<int, std::vector<const Choice*>> resorts;
  for (const Choice& choice : choices) {
    if (may_help(choice.layout, workload, cluster.rank)) resorts[choice.resort].push_back(&choice);
  }
  Search best(cluster);
  for (const auto& [resort, group] : resorts) {
    if (best.findings().empty()) consider_all(best, workload, group);
  }
  if (best.findings().empty()) {
    refuse(
        "no layout of --world-size {} fits --memory-gib {:.4g}; try more ranks, more memory or a "
        "shorter --seq-length",
        choices.front().layout.mesh.ranks(), static_cast<double>(cluster.rank.memory_bytes) / kGiB);
  }
  return best.findings();
}

}  // namespace megalith

#include "optim/portion.h"

#include <map>

#include "offload/offload_store.h"

namespace megalith {
namespace {

/// The rule that holds from each of some offsets in a unit on.
std::map<int64_t, OptimizerKind> rules_of(const Unit& unit, OptimizerKind kind) {
  if (kind != OptimizerKind::kMuon) return {{0, kind}};
  std::map<int64_t, OptimizerKind> rules;
  for (const Parameter& parameter : unit.parameters()) {
    rules[parameter.offset()] = is_muon_matrix(parameter) ? kind : OptimizerKind::kAdam;
  }
  return rules;
}

}  // namespace

Portion Portion::part(const Extent& extent) const {
  Portion cut{shard.part(extent), rule, state};
  for (Tensor& flat : cut.state) flat = shard.within(flat, extent);
  return cut;
}

UpdateOperands Portion::operands(const StepScalars& step) const {
  return {.scalars = step.scalars,
          .squared_norm = step.squared_norm,
          .gradient = shard.gradient,
          .master = shard.master,
          .rounded = shard.rounded,
          .decayed = shard.decayed()};
}

bool is_muon_matrix(const Parameter& parameter) {
  return parameter.spec().decays && !parameter.spec().is_table;
}

Portions::Portions(Device& device, OffloadStore* depot, std::span<const Shard> shards,
                   OptimizerKind kind)
    : device_(device), depot_(depot) {
  for (const Shard& shard : shards) add(shard, kind);
}

void Portions::add(const Shard& shard, OptimizerKind kind) {
  const std::map<int64_t, OptimizerKind> rules = rules_of(*shard.unit, kind);
  for (auto next = rules.begin(); next != rules.end();) {
    const auto [first, rule] = *next;
    while (next != rules.end() && next->second == rule) ++next;
    const int64_t end = next != rules.end() ? next->first : shard.held.end();
    const Extent extent = overlap(shard.held, {first, end - first});
    if (extent.count == 0) continue;
    portions_.push_back({shard.part(extent), rule, std::vector<Tensor>(state_names(rule).size())});
    for (Tensor& flat : portions_.back().state) {
      const DType type = shard.master.type();
      flat = are_offloaded() ? depot_->zeros(depot_->settings().optimizer, type, extent.count)
                             : flat_zeros(device_, type, extent.count);
    }
  }
}

Device& Portions::worker() const { return are_offloaded() ? depot_->worker() : device_; }

void Portions::visit(const Accesses& accesses, const std::function<void(const Portion&)>& visitor,
                     const std::function<bool(const Unit&)>& wanted) const {
  std::vector<ShardWithState> offloaded;
  for (const Portion& portion : portions_) {
    if (wanted && !wanted(*portion.shard.unit)) continue;
    if (are_offloaded()) {
      offloaded.push_back({portion.shard, portion.state});
    } else {
      visitor(portion);
    }
  }
  if (offloaded.empty()) return;
  // Without Muon there is one rule.
  sweep(*depot_, offloaded, accesses, [&](const ShardWithState& window) {
    visitor({window.shard, portions_.front().rule, window.state});
  });
}

Tensor Portions::to_worker(const Tensor& numbers) const {
  if (&worker() == &device_) return numbers;
  Tensor copy = worker().empty_like(numbers);
  if (device_.as_dry() == nullptr) device_.download(numbers, copy.data());
  return copy;
}

void Portions::to_device(const Tensor& worked, const Tensor& numbers) const {
  if (&worker() != &device_) device_.upload(worked.data(), numbers);
}

}  // namespace megalith

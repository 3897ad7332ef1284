#include "optim/param_groups.h"

#include <algorithm>
#include <map>

#include "kernels/copy.h"
#include "offload/offload_store.h"

namespace megalith {
namespace {

/// Maps offsets in a unit to the optimizer that applies from there on.
std::map<int64_t, OptimizerKind> kinds_of(const Unit& unit, OptimizerKind kind) {
  if (kind != OptimizerKind::kMuon) return {{0, kind}};
  std::map<int64_t, OptimizerKind> kinds;
  for (const Parameter& parameter : unit.parameters()) {
    kinds[parameter.offset()] = is_muon_matrix(parameter) ? kind : OptimizerKind::kAdam;
  }
  return kinds;
}

/// How many fp32 elements a temporary copy may have without raising the device's peak memory.
int64_t spare_elements(const Device& device) {
  const MemoryUse use = device.memory();
  const int64_t half = (use.peak - use.allocated) / 2 / size_of(DType::kF32);
  return std::max<int64_t>(half / Unit::kAlignment, 1) * Unit::kAlignment;
}

}  // namespace

std::vector<std::string_view> state_names(OptimizerKind kind) {
  using enum OptimizerKind;
  if (kind == kSgd) return {".velocity"};
  if (kind == kLion || kind == kMuon) return {".first_moment"};
  if (kind == kAdagrad) return {".second_moment"};
  return {".first_moment", ".second_moment"};
}

ParamGroup ParamGroup::part(const Extent& extent) const {
  ParamGroup cut{shard.part(extent), kind, state};
  for (Tensor& flat : cut.state) flat = shard.within(flat, extent);
  return cut;
}

UpdateOperands ParamGroup::operands(const StepScalars& step) const {
  return {.scalars = step.scalars.at(shard.unit->rule),
          .squared_norm = step.squared_norm,
          .gradient = shard.gradient,
          .master = shard.master,
          .rounded = shard.rounded,
          .decayed = shard.decayed()};
}

bool is_muon_matrix(const Parameter& parameter) {
  return parameter.spec().decays && !parameter.spec().is_table;
}

ParamGroups::ParamGroups(Device& device, OffloadStore* offload, std::span<const Shard> shards,
                         OptimizerKind kind)
    : device_(device), offload_(offload) {
  for (const Shard& shard : shards) add(shard, kind);
}

void ParamGroups::add(const Shard& shard, OptimizerKind kind) {
  const std::map<int64_t, OptimizerKind> kinds = kinds_of(*shard.unit, kind);
  for (auto next = kinds.begin(); next != kinds.end();) {
    const auto [first, own] = *next;
    while (next != kinds.end() && next->second == own) ++next;
    const int64_t end = next != kinds.end() ? next->first : shard.held.end();
    const Extent extent = overlap(shard.held, {first, end - first});
    if (extent.count == 0) continue;
    groups_.push_back({shard.part(extent), own, std::vector<Tensor>(state_names(own).size())});
    for (Tensor& flat : groups_.back().state) {
      const DType type = shard.master.type();
      flat = are_offloaded() ? offload_->zeros(offload_->settings().optimizer, type, extent.count)
                             : flat_zeros(device_, type, extent.count);
    }
  }
}

Device& ParamGroups::update_device() const { return are_offloaded() ? offload_->cpu() : device_; }

void ParamGroups::visit(const Accesses& accesses,
                        const std::function<void(const ParamGroup&)>& visitor,
                        const std::function<bool(const Unit&)>& wanted) const {
  const auto run = [&](const ParamGroup& part) {
    if (accesses.master == Access::kUpdate) return update(part, visitor);
    visitor(part);
  };
  std::vector<ShardWithState> offloaded;
  for (const ParamGroup& group : groups_) {
    if (wanted && !wanted(*group.shard.unit)) continue;
    if (are_offloaded()) {
      offloaded.push_back({group.shard, group.state});
    } else {
      run(group);
    }
  }
  if (offloaded.empty()) return;
  // Muon is never offloaded, so all groups have the same optimizer.
  for_each_window(*offload_, offloaded, accesses, [&](const ShardWithState& window) {
    run({window.shard, groups_.front().kind, window.state});
  });
}

void ParamGroups::update(const ParamGroup& group,
                         const std::function<void(const ParamGroup&)>& change) const {
  if (!observer_) return change(group);
  constexpr int64_t kMostElements = 4 << 20;
  Device& device = update_device();
  const int64_t count = std::min(kMostElements, spare_elements(device_));
  const Extent& held = group.shard.held;
  for (int64_t first = held.first; first < held.end(); first += count) {
    const ParamGroup part = group.part(overlap(held, {first, count}));
    const Tensor& master = part.shard.master;
    const Tensor difference = device.empty(DType::kF32, master.shape());
    launch(device, Copy{.from = master, .to = {difference}});
    change(part);
    launch(device, Copy{.from = master, .to = {difference, Write::kAdd}, .scale = -1});
    observer_(part.shard, difference);
  }
}

Tensor ParamGroups::to_update_device(const Tensor& numbers) const {
  if (&update_device() == &device_) return numbers;
  Tensor copy = update_device().empty_like(numbers);
  if (device_.as_dry() == nullptr) device_.download(numbers, copy.data());
  return copy;
}

void ParamGroups::copy_back(const Tensor& local_copy, const Tensor& numbers) const {
  if (&update_device() != &device_) device_.upload(local_copy.data(), numbers);
}

}  // namespace megalith

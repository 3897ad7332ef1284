#include "optim/portion.h"

#include <map>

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

std::vector<Portion> make_portions(Device& device, const Shard& shard, OptimizerKind kind) {
  std::vector<Portion> portions;
  const std::map<int64_t, OptimizerKind> rules = rules_of(*shard.unit, kind);
  for (auto next = rules.begin(); next != rules.end();) {
    const auto [first, rule] = *next;
    while (next != rules.end() && next->second == rule) ++next;
    const int64_t end = next != rules.end() ? next->first : shard.held.end();
    const Extent extent = overlap(shard.held, {first, end - first});
    if (extent.count == 0) continue;
    portions.push_back({shard.part(extent), rule, std::vector<Tensor>(state_names(rule).size())});
    for (Tensor& flat : portions.back().state) flat = flat_zeros(device, DType::kF32, extent.count);
  }
  return portions;
}

}  // namespace megalith

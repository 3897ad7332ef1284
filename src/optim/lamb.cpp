#include "optim/lamb.h"

#include <map>
#include <utility>

#include "kernels/lamb.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

/// Beyond this, a table of every rank's norms grows large, and exact sums take its place.
constexpr int kMostRanksInTable = 64;

/// An all-reduce chooses its own order of summation. This gives the same bits in every group that
/// has the same terms, which the two pipeline stages with a tied embedding rely on.
Tensor sum_in_rank_order(Device& device, Group& group, const Tensor& terms) {
  if (group.size() == 1) return terms;
  const Tensor table =
      group.all_gather(terms, device.empty(DType::kF64, {group.size(), terms.size()})).wait();
  Tensor sums = device.empty_like(terms);
  launch(device, SumTable{table, sums.view({1, sums.size()})});
  return sums;
}

Tensor sum_norms_over(Device& device, Group& group, const Tensor& norms) {
  if (norms.type() == DType::kI64) return group.all_reduce(norms).wait();
  return sum_in_rank_order(device, group, norms);
}

/// Updates either the expert units or all the others. Each set has its own data-parallel group.
class Lamb {
 public:
  Lamb(const ParamGroups& groups, const OptimizerSettings& settings, const StepScalars& step,
       bool of_experts)
      : groups_(groups), settings_(settings), step_(step) {
    for (const ParamGroup& group : groups.all()) {
      if (group.shard.unit->holds_experts != of_experts) continue;
      any_shard_ = &group.shard;
      for (const Parameter& parameter : group.shard.unit->parameters())
        rows_.emplace(&parameter, std::ssize(rows_));
    }
  }

  void update(Mesh& mesh, bool is_reproducible) const {
    if (rows_.empty()) return;
    Device& device = groups_.device();
    Group& shard_group = shard_group_of(mesh, *any_shard_->unit);
    const bool is_exact =
        is_reproducible || (!any_shard_->is_whole && shard_group.size() > kMostRanksInTable);
    const Shape shape{std::ssize(rows_), 2};
    Tensor norms = is_exact ? exact_sum::zeros(device, shape.size()) : zero_totals(device, shape);
    const Tensor local_copy = groups_.to_update_device(norms);
    run({.master = Access::kRead, .gradient = Access::kRead, .state = Access::kUpdate},
        &Lamb::update_moments, local_copy.view({shape.rows, norms.size() / shape.rows}));
    groups_.copy_back(local_copy, norms);
    if (!any_shard_->is_whole) norms = sum_norms_over(device, shard_group, norms);
    norms = sum_norms_over(device, mesh.tensor, norms);
    if (is_exact) {
      const Tensor sums = std::exchange(norms, device.empty(DType::kF64, shape));
      launch(device, RoundExactSums{sums, norms.view({1, shape.size()})});
    }
    run({.master = Access::kUpdate, .state = Access::kRead, .rounds = true}, &Lamb::update_weights,
        groups_.to_update_device(norms));
  }

 private:
  using Pass = void (Lamb::*)(const Parameter&, const ParamGroup&, const Tensor&) const;

  void run(const Accesses& accesses, Pass pass, const Tensor& norms) const {
    groups_.visit(
        accesses,
        [&](const ParamGroup& part) {
          for (const Parameter& parameter : part.shard.unit->parameters())
            (this->*pass)(parameter, part, norms.row_range(rows_.at(&parameter), 1));
        },
        [&](const Unit& unit) { return unit.holds_experts == any_shard_->unit->holds_experts; });
  }

  LambOperands operands(const ParamGroup& part) const {
    return {part.operands(step_), part.state[0], part.state[1],
            static_cast<float>(settings_.epsilon), settings_.has_epsilon_inside_root};
  }

  void update_moments(const Parameter& parameter, const ParamGroup& group,
                      const Tensor& norms) const {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      const Extent held = overlap(extent_of(parameter, piece), group.shard.held);
      if (held.count == 0) continue;
      Device& device = groups_.update_device();
      LambMoments moments{operands(group.part(held)), settings_.beta1, settings_.beta2};
      const Tensor& weights = moments.operands.update.master;
      const bool is_exact = norms.type() == DType::kI64;
      if (!piece.is_copy && !is_exact) moments.squared_norms = norms;
      if (!piece.is_copy && is_exact) moments.direction = device.empty_like(weights);
      launch(device, moments);
      if (!moments.direction) continue;
      for (int64_t first_word = 0; const Tensor& x : {weights, moments.direction}) {
        const Tensor total = norms.column_range(first_word, exact_sum::kWords);
        launch(device, AddExactly{x, AddExactly::Terms::kSquares, total, held.first});
        first_word += exact_sum::kWords;
      }
    }
  }

  void update_weights(const Parameter& parameter, const ParamGroup& group,
                      const Tensor& norms) const {
    const Extent held = overlap(extent_of(parameter), group.shard.held);
    if (held.count == 0) return;
    ParamGroup part = group.part(held);
    // Every update kernel loads a gradient, but this one ignores the values, so any buffer will do.
    part.shard.gradient = part.state[0];
    launch(groups_.update_device(),
           LambUpdate{.operands = operands(part),
                      .squared_norms = norms,
                      .limits = {static_cast<float>(settings_.min_trust_ratio),
                                 static_cast<float>(settings_.max_trust_ratio)}});
  }

  const ParamGroups& groups_;
  const OptimizerSettings& settings_;
  const StepScalars& step_;
  const Shard* any_shard_ = nullptr;
  std::map<const Parameter*, int64_t> rows_;  // Each parameter's row in the table of norms.
};

}  // namespace

void lamb_step(Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
               const ParamGroups& groups, bool is_reproducible) {
  for (const bool of_experts : {false, true})
    Lamb(groups, settings, step, of_experts).update(mesh, is_reproducible);
}

}  // namespace megalith

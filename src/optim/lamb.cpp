#include "optim/lamb.h"

#include <map>

#include "kernels/lamb.h"
#include "kernels/sum.h"
#include "optim/totals.h"

namespace megalith {
namespace {

/// An all-reduce adds in an order of its own choice. This one gives the same bits in every group
/// that has the same terms, as the two stages with a tied embedding do.
Tensor sum_in_rank_order(Device& device, Group& group, const Tensor& terms) {
  if (group.size() == 1) return terms;
  const Tensor table =
      group.all_gather(terms, device.empty(DType::kF64, {group.size(), terms.size()})).wait();
  Tensor sums = device.empty_like(terms);
  launch(device, SumTable{table, sums.view({1, sums.size()})});
  return sums;
}

/// For the units that hold experts, or for all others: those have the same replicas.
class Lamb {
 public:
  Lamb(const Portions& portions, const OptimizerSettings& settings, const StepScalars& step,
       bool of_experts)
      : portions_(portions), settings_(settings), step_(step) {
    for (const Portion& portion : portions.all()) {
      if (portion.shard.unit->holds_experts != of_experts) continue;
      any_shard_ = &portion.shard;
      for (const Parameter& parameter : portion.shard.unit->parameters())
        rows_.emplace(&parameter, std::ssize(rows_));
    }
  }

  void update(Mesh& mesh) const {
    if (rows_.empty()) return;
    Device& device = portions_.device();
    Tensor norms = zero_totals(device, {std::ssize(rows_), 2});
    const Tensor worked = portions_.to_worker(norms);
    run({.master = Access::kRead, .gradient = Access::kRead, .state = Access::kUpdate},
        &Lamb::update_moments, worked);
    portions_.to_device(worked, norms);
    if (!any_shard_->is_whole)
      norms = sum_in_rank_order(device, replicas_of(mesh, *any_shard_->unit), norms);
    norms = sum_in_rank_order(device, mesh.tensor, norms);
    run({.master = Access::kUpdate, .state = Access::kRead, .rounds = true}, &Lamb::update_weights,
        portions_.to_worker(norms));
  }

 private:
  using Pass = void (Lamb::*)(const Parameter&, const Portion&, const Tensor&) const;

  void run(const Accesses& accesses, Pass pass, const Tensor& norms) const {
    portions_.visit(
        accesses,
        [&](const Portion& part) {
          for (const Parameter& parameter : part.shard.unit->parameters())
            (this->*pass)(parameter, part, norms.row_range(rows_.at(&parameter), 1));
        },
        [&](const Unit& unit) { return unit.holds_experts == any_shard_->unit->holds_experts; });
  }

  LambOperands operands(const Portion& part) const {
    return {part.operands(step_), part.state[0], part.state[1],
            static_cast<float>(settings_.epsilon), settings_.has_epsilon_inside_root};
  }

  void update_moments(const Parameter& parameter, const Portion& portion,
                      const Tensor& norms) const {
    for (const Piece& piece : parameter.spec().placement.pieces) {
      const Extent held = overlap(extent_of(parameter, piece), portion.shard.held);
      if (held.count == 0) continue;
      launch(portions_.worker(), LambMoments{.operands = operands(portion.part(held)),
                                             .beta1 = settings_.beta1,
                                             .beta2 = settings_.beta2,
                                             .squared_norms = piece.is_copy ? Tensor() : norms});
    }
  }

  void update_weights(const Parameter& parameter, const Portion& portion,
                      const Tensor& norms) const {
    const Extent held = overlap(extent_of(parameter), portion.shard.held);
    if (held.count == 0) return;
    Portion part = portion.part(held);
    // Every update kernel loads a gradient. This one ignores the values, so none are fetched.
    part.shard.gradient = part.state[0];
    launch(portions_.worker(), LambUpdate{.operands = operands(part),
                                          .squared_norms = norms,
                                          .limits = {static_cast<float>(settings_.least_trust),
                                                     static_cast<float>(settings_.most_trust)}});
  }

  const Portions& portions_;
  const OptimizerSettings& settings_;
  const StepScalars& step_;
  const Shard* any_shard_ = nullptr;
  std::map<const Parameter*, int64_t> rows_;  // In the table of norms.
};

}  // namespace

void lamb_step(Mesh& mesh, const OptimizerSettings& settings, const StepScalars& step,
               const Portions& portions) {
  for (const bool of_experts : {false, true})
    Lamb(portions, settings, step, of_experts).update(mesh);
}

}  // namespace megalith

#include "optim/lamb.h"

#include "kernels/lamb.h"
#include "kernels/sum.h"
#include "optim/totals.h"

namespace megalith {
namespace {

/// A parameter, of which this rank may hold nothing.
struct Entry {
  const Parameter* parameter;
  const Portion* portion;
};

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

class Lamb {
 public:
  Lamb(Device& device, const OptimizerSettings& settings, const StepScalars& step)
      : device_(device), settings_(settings), step_(step) {}

  /// Of parameters that have the same replicas.
  void update(Mesh& mesh, const std::vector<Entry>& entries) const {
    Tensor norms = zero_totals(device_, {std::ssize(entries), 2});
    for (int64_t i = 0; i < norms.rows(); ++i) update_moments(entries[i], norms.row_range(i, 1));
    if (const Shard& shard = entries.front().portion->shard; !shard.is_whole) {
      norms = sum_in_rank_order(device_, replicas_of(mesh, *shard.unit), norms);
    }
    norms = sum_in_rank_order(device_, mesh.tensor, norms);
    for (int64_t i = 0; i < norms.rows(); ++i) update_weights(entries[i], norms.row_range(i, 1));
  }

 private:
  LambOperands operands(const Portion& part) const {
    return {part.operands(step_), part.state[0], part.state[1],
            static_cast<float>(settings_.epsilon), settings_.has_epsilon_inside_root};
  }

  void update_moments(const Entry& entry, const Tensor& norms) const {
    for (const Piece& piece : entry.parameter->spec().placement.pieces) {
      const Extent held = overlap(extent_of(*entry.parameter, piece), entry.portion->shard.held);
      if (held.count == 0) continue;
      launch(device_, LambMoments{.operands = operands(entry.portion->part(held)),
                                  .beta1 = settings_.beta1,
                                  .beta2 = settings_.beta2,
                                  .squared_norms = piece.is_copy ? Tensor() : norms});
    }
  }

  void update_weights(const Entry& entry, const Tensor& norms) const {
    const Extent held = overlap(extent_of(*entry.parameter), entry.portion->shard.held);
    if (held.count == 0) return;
    launch(device_, LambUpdate{.operands = operands(entry.portion->part(held)),
                               .squared_norms = norms,
                               .limits = {static_cast<float>(settings_.least_trust),
                                          static_cast<float>(settings_.most_trust)}});
  }

  Device& device_;
  const OptimizerSettings& settings_;
  const StepScalars& step_;
};

}  // namespace

void lamb_step(Device& device, Mesh& mesh, const OptimizerSettings& settings,
               const StepScalars& step, std::span<const Portion> portions) {
  for (const bool of_experts : {false, true}) {
    std::vector<Entry> entries;
    for (const Portion& portion : portions) {
      const Unit& unit = *portion.shard.unit;
      if (unit.holds_experts != of_experts) continue;
      for (const Parameter& parameter : unit.parameters())
        entries.push_back({&parameter, &portion});
    }
    if (!entries.empty()) Lamb(device, settings, step).update(mesh, entries);
  }
}

}  // namespace megalith

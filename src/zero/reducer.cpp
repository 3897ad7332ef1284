#include "zero/reducer.h"

#include <utility>

#include "kernels/copy.h"

namespace megalith {
namespace {

constexpr int kTiedWeightsLane = 2;

/// Calls `visit(local, shared)` for each piece of the unit's partial gradients, where `shared` is
/// the piece's place in a buffer that holds every parameter's partial box in turn.
template <class Visit>
void for_partial_pieces(const Unit& unit, const Tensor& gradient, const Tensor& buffer,
                        const Visit& visit) {
  int64_t offset = 0;
  for (const Parameter& parameter : unit.parameters()) {
    const Placement& placement = parameter.spec().placement;
    const Box& partial = placement.partial;
    for (const Piece& piece : placement.pieces) {
      if (intersect(piece.global, partial) != piece.global) continue;
      const Box place{piece.global.row - partial.row, piece.global.column - partial.column,
                      piece.global.shape};
      visit(parameter.within(gradient).slice(piece.local),
            buffer.view(partial.shape, offset).slice(place));
    }
    offset += partial.shape.size();
  }
}

}  // namespace

Reducer::Reducer(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
                 const Weights& weights, int64_t stage, OffloadStore* offload)
    : device_(device), mesh_(mesh), units_(units) {
  if (offload != nullptr) offloader_.emplace(*offload);
  for (size_t i = 0; i < units.size(); ++i) {
    const Unit& unit = *units[i].unit;
    const Tensor& sum = weights.gradient_sum(unit);
    targets_[&unit] = {.shard = &weights.shards()[i],
                       .sum = sum,
                       .keeps_whole = sum && zero_stage_of(mesh, unit, stage) < 2,
                       .is_tied = units[i].tied_stage.has_value()};
  }
}

void Reducer::reduce(std::span<Unit* const> units, bool is_last_micro_batch) {
  for (Unit* unit : units) {
    if (unit->role != ParameterRole::kTrained) continue;
    if (is_last_micro_batch || !targets_.at(unit).keeps_whole) start(*unit, is_last_micro_batch);
  }
}

void Reducer::start(Unit& unit, bool is_last) {
  Target& target = targets_.at(&unit);
  const Tensor whole = unit.finish_gradient(target.keeps_whole);
  sum_partial(unit, whole);
  shard_copies_of(mesh_, unit).all_reduce(whole).wait();
  complete();
  Group& replicas = shard_group_of(mesh_, unit);
  const bool adds = std::exchange(target.has_terms, true);
  reduction_ = {
      .target = &target, .write = adds ? Write::kAdd : Write::kOverwrite, .is_last = is_last};
  if (target.shard->is_whole) {
    reduction_.result = replicas.all_reduce(whole);
  } else {
    const bool lands_in_place = target.sum && !adds;
    reduction_.result = replicas.reduce_scatter(
        whole, lands_in_place ? target.sum : device_.empty_like(target.shard->gradient));
  }
}

void Reducer::complete() {
  const Target* target = std::exchange(reduction_.target, nullptr);
  if (target == nullptr) return;
  const Tensor term = reduction_.result.wait();
  if (target->sum && reduction_.write == Write::kAdd)
    launch(device_, Copy{.from = term, .to = {target->sum, Write::kAdd}});
  if (!offloader_) return;
  if (!target->sum) {
    offloader_->start(term, *target->shard, reduction_.write);
  } else if (reduction_.is_last && !target->is_tied) {
    offloader_->start(target->sum, *target->shard, Write::kOverwrite);
  }
}

void Reducer::sum_partial(const Unit& unit, const Tensor& gradient) {
  int64_t size = 0;
  for (const Parameter& parameter : unit.parameters())
    size += parameter.spec().placement.partial.shape.size();
  if (size == 0) return;
  const Tensor buffer = flat_zeros(device_, DType::kF32, size);
  for_partial_pieces(unit, gradient, buffer, [&](const Tensor& local, const Tensor& shared) {
    launch(device_, Copy{.from = local, .to = {shared, Write::kAdd}});
  });
  mesh_.tensor.all_reduce(buffer).wait();
  for_partial_pieces(unit, gradient, buffer, [&](const Tensor& local, const Tensor& shared) {
    launch(device_, Copy{.from = shared, .to = {local}});
  });
}

void Reducer::finish() {
  complete();
  for (const HeldUnit& held : units_) {
    Target& target = targets_.at(held.unit);
    target.has_terms = false;
    if (!held.tied_stage || held.unit->role != ParameterRole::kTrained) continue;
    sum_with_tied_stage(target.sum, *held.tied_stage);
    if (offloader_) offloader_->start(target.sum, *target.shard, Write::kOverwrite);
  }
  if (offloader_) offloader_->finish();
}

// Both sides add the same two numbers, and so get the same bits.
void Reducer::sum_with_tied_stage(const Tensor& gradient, int stage) {
  Pending receiving = mesh_.pipeline.receive(device_.empty_like(gradient), stage, kTiedWeightsLane);
  mesh_.pipeline.send(gradient, stage, kTiedWeightsLane).wait();
  launch(device_, Copy{.from = receiving.wait(), .to = {gradient, Write::kAdd}});
}

}  // namespace megalith

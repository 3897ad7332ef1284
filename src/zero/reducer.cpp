#include "zero/reducer.h"

#include <utility>

#include "kernels/copy.h"

namespace megalith {
namespace {

constexpr int kTwinLane = 2;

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
                 std::span<const Shard> shards, int64_t stage)
    : device_(device), mesh_(mesh), units_(units) {
  for (const Shard& shard : shards)
    targets_[shard.unit] = {shard.gradient, zero_stage_of(mesh, *shard.unit, stage)};
}

void Reducer::reduce(std::span<Unit* const> units, bool is_last_micro_batch) {
  for (Unit* unit : units) {
    if (is_last_micro_batch || targets_.at(unit).stage >= 2) start(*unit);
  }
}

void Reducer::start(Unit& unit) {
  Target& target = targets_.at(&unit);
  const Tensor whole = unit.finish_gradient(target.stage < 2);
  sum_partial(unit, whole);
  complete();
  Group& replicas = replicas_of(mesh_, unit);
  if (target.stage == 0) {
    reduction_ = replicas.all_reduce(whole);
  } else if (std::exchange(target.has_terms, true)) {
    add_to_ = target.gradient;
    reduction_ = replicas.reduce_scatter(whole, device_.empty_like(add_to_));
  } else {
    reduction_ = replicas.reduce_scatter(whole, target.gradient);
  }
}

void Reducer::complete() {
  const Tensor sum = reduction_.wait();
  if (add_to_) launch(device_, Copy{.from = sum, .to = {std::exchange(add_to_, {}), Write::kAdd}});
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
    if (held.twin_stage) sum_with_twin(target.gradient, *held.twin_stage);
  }
}

// Both sides add the same two numbers, and so get the same bits.
void Reducer::sum_with_twin(const Tensor& gradient, int stage) {
  Pending receiving = mesh_.pipeline.receive(device_.empty_like(gradient), stage, kTwinLane);
  mesh_.pipeline.send(gradient, stage, kTwinLane).wait();
  launch(device_, Copy{.from = receiving.wait(), .to = {gradient, Write::kAdd}});
}

}  // namespace megalith

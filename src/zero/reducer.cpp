#include "zero/reducer.h"

#include <algorithm>
#include <utility>

#include "kernels/copy.h"

namespace megalith {
namespace {

constexpr size_t kReductionsInFlight = 2;

template <class Item>
Item take_oldest(std::deque<Item>& queue) {
  Item oldest = std::move(queue.front());
  queue.pop_front();
  return oldest;
}

/// The copies of a shard may then have expert units of different sizes. They must still start each
/// all-reduce at the same point, or they could deadlock, so sizes must not decide when to wait.
bool copies_have_other_experts(const Mesh& mesh) {
  return mesh.is_hybrid && mesh.hybrid.shards.size() % mesh.experts.size() != 0;
}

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
                 const Weights& weights)
    : device_(device),
      mesh_(mesh),
      units_(units),
      sends_bf16_(weights.settings().sums == GradientSums::kBf16) {
  const ZeroSettings& settings = weights.settings();
  if (settings.sums == GradientSums::kReproducible) fixed_point_.emplace(device, mesh);
  if (settings.offload != nullptr) offloader_.emplace(*settings.offload);
  for (size_t i = 0; i < units.size(); ++i) {
    const Unit& unit = *units[i].unit;
    const Tensor& sum = weights.gradient_sum(unit);
    const Shard& shard = weights.shards()[i];
    targets_[&unit] = {.shard = &shard,
                       .sum = sum,
                       .keeps_whole = sum && (shard.is_whole || settings.stage < 2),
                       .is_tied = units[i].tied_stage.has_value()};
    // The extra half lets a small unit's reduction start without waiting for a large one's.
    if (sum && !copies_have_other_experts(mesh)) {
      max_bytes_in_flight_ =
          std::max(max_bytes_in_flight_, unit.size() * size_of(DType::kF32) * 3 / 2);
    }
  }
}

void Reducer::reduce(std::span<Unit* const> units, bool is_last_micro_batch) {
  for (Unit* unit : units) {
    if (unit->role != ParameterRole::kTrained) continue;
    if (is_last_micro_batch || !targets_.at(unit).keeps_whole) {
      start(*unit, is_last_micro_batch);
    } else if (fixed_point_) {
      fixed_point_->collect(*unit);
    }
  }
}

// The head's forward pass writes its gradient, and a zero-bubble schedule defers part of a block's.
// Without a pipeline, no other micro-batch comes between those and reduce().
void Reducer::end_task() {
  if (!fixed_point_ || mesh_.pipeline.size() == 1) return;
  for (const HeldUnit& held : units_) fixed_point_->collect(*held.unit);
}

void Reducer::start(Unit& unit, bool is_last) {
  Target& target = targets_.at(&unit);
  Tensor whole = fixed_point_ ? fixed_point_->take(unit) : unit.finish_gradient(target.keeps_whole);
  sum_partial(unit, whole);
  Group& group = shard_group_of(mesh_, unit);
  whole = for_sending(whole, group);
  if (within_groups_.size() == kReductionsInFlight) accumulate(take_oldest(within_groups_));

  const Write write = std::exchange(target.has_terms, true) ? Write::kAdd : Write::kOverwrite;
  Reduction reduction{
      .result = target.shard->is_whole
                    ? group.all_reduce(whole)
                    : group.reduce_scatter(whole, place_for_shard(whole, target, write)),
      .target = &target,
      .write = write,
      .is_last = is_last,
      .bytes = target.keeps_whole ? 0 : whole.bytes()};
  if (group.size() == 1) return accumulate(std::move(reduction));
  // The older one overlaps with the next unit's backward pass, unless that takes too much memory.
  if (!within_groups_.empty() &&
      within_groups_.front().bytes + reduction.bytes > max_bytes_in_flight_) {
    accumulate(take_oldest(within_groups_));
  }
  within_groups_.push_back(std::move(reduction));
}

Tensor Reducer::for_sending(const Tensor& gradient, const Group& group) {
  if (!sends_bf16_ || group.size() == 1 || gradient.type() == DType::kBF16) return gradient;
  Tensor rounded = device_.empty(DType::kBF16, gradient.shape());
  launch(device_, Copy{.from = gradient, .to = {rounded}});
  return rounded;
}

/// The output of a reduce-scatter. It is a part of `whole` only if it will be added to a sum and
/// dropped, since a part that is kept would keep the whole buffer alive.
Tensor Reducer::place_for_shard(const Tensor& whole, const Target& target, Write write) {
  const Extent& held = target.shard->held;
  if (target.sum && write == Write::kAdd) return whole.view({1, held.count}, held.first);
  if (target.sum && whole.type() == DType::kF32) return target.sum;
  return device_.empty(whole.type(), {1, held.count});
}

/// Completes a reduction within a shard group, and passes on what is ready to be stored.
void Reducer::accumulate(Reduction reduction) {
  Target& target = *reduction.target;
  Tensor term = reduction.result.wait();
  Write write = reduction.write;
  if (fixed_point_ && write == Write::kOverwrite) target.integer_sum = term;
  if (const Tensor sum = fixed_point_ ? target.integer_sum : target.sum) {
    if (term.data() != sum.data()) launch(device_, Copy{.from = term, .to = {sum, write}});
    if (!reduction.is_last) return;
    term = sum;
    write = Write::kOverwrite;
    target.integer_sum = {};
  }
  Group& copies = shard_copies_of(mesh_, *target.shard->unit);
  if (among_copies_.size() == kReductionsInFlight) store(take_oldest(among_copies_));
  Reduction next{copies.all_reduce(for_sending(term, copies)), &target, write};
  if (copies.size() == 1) return store(std::move(next));
  among_copies_.push_back(std::move(next));
}

/// Completes a reduction over all replicas, and gives it to the shard in fp32.
void Reducer::store(Reduction reduction) {
  const Target& target = *reduction.target;
  const Tensor term = reduction.result.wait();
  Tensor gradient = target.sum;
  if (!gradient)
    gradient = term.type() == DType::kF32 ? term : device_.empty(DType::kF32, term.shape());
  if (fixed_point_) {
    fixed_point_->to_floats(term, gradient);
  } else if (term.data() != gradient.data()) {
    launch(device_, Copy{.from = term, .to = {gradient}});
  }
  if (offloader_ && !target.is_tied) offloader_->start(gradient, *target.shard, reduction.write);
}

/// Sums over the tensor-parallel ranks what each has only a part of (Placement::partial).
void Reducer::sum_partial(const Unit& unit, const Tensor& gradient) {
  int64_t size = 0;
  for (const Parameter& parameter : unit.parameters())
    size += parameter.spec().placement.partial.shape.size();
  if (size == 0) return;
  const Tensor buffer = flat_zeros(device_, gradient.type(), size);
  for_partial_pieces(unit, gradient, buffer, [&](const Tensor& local, const Tensor& shared) {
    launch(device_, Copy{.from = local, .to = {shared, Write::kAdd}});
  });
  mesh_.tensor.all_reduce(buffer).wait();
  for_partial_pieces(unit, gradient, buffer, [&](const Tensor& local, const Tensor& shared) {
    launch(device_, Copy{.from = shared, .to = {local}});
  });
}

void Reducer::finish() {
  while (!within_groups_.empty()) accumulate(take_oldest(within_groups_));
  while (!among_copies_.empty()) store(take_oldest(among_copies_));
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

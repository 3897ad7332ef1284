#include "zero/weights.h"

#include "base/integers.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

/// The size of each replica's equal part. The last parts may be padding alone.
int64_t part_size(const Unit& unit, const Group& replicas) {
  return round_up(divide_up(unit.size(), replicas.size()), Unit::kAlignment);
}

Tensor within(const Tensor& flat, const Extent& extent) {
  return flat.view({1, extent.count}, extent.first);
}

}  // namespace

int64_t zero_stage_of(Mesh& mesh, const Unit& unit, int64_t stage) {
  return replicas_of(mesh, unit).size() > 1 ? stage : 0;
}

Weights::Weights(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
                 const ZeroSettings& settings)
    : device_(device), mesh_(mesh) {
  for (const HeldUnit& held : units) shards_.push_back(allocate(held, settings));
}

double Weights::bytes_needed(Mesh& mesh, std::span<const HeldUnit> units,
                             const ZeroSettings& settings, int64_t state_buffers) {
  double bytes = 0;
  for (const HeldUnit& held : units) {
    const Group& replicas = replicas_of(mesh, *held.unit);
    const auto copies = [&](int64_t sharded_from) {
      return settings.stage < sharded_from ? replicas.size() : 1;
    };
    int64_t bytes_each = size_of(settings.type) * copies(3);
    if (settings.purpose == Purpose::kTraining) {
      const int64_t masters = settings.type == DType::kF32 ? 0 : 1;
      bytes_each += size_of(DType::kF32) * (copies(2) + (masters + state_buffers) * copies(1));
    }
    bytes += static_cast<double>(part_size(*held.unit, replicas)) * static_cast<double>(bytes_each);
  }
  return bytes;
}

Shard Weights::allocate(const HeldUnit& held, const ZeroSettings& settings) {
  Unit& unit = *held.unit;
  const Group& replicas = replicas_of(mesh_, unit);
  const int64_t stage = zero_stage_of(mesh_, unit, settings.stage);
  const int64_t count = part_size(unit, replicas);
  const Extent part{replicas.rank() * count, count};
  const Extent all{0, replicas.size() * count};
  const bool is_twins_copy = held.twin_stage && *held.twin_stage < mesh_.pipeline.rank();
  Shard shard{.unit = &unit,
              .held = stage == 0 ? all : part,
              .owned = is_twins_copy ? Extent() : part,
              .is_whole = stage == 0};

  Buffers& buffers = buffers_[&unit];
  buffers.stage = stage;
  if (stage < 3) buffers.whole = flat_zeros(device_, settings.type, all.count);
  buffers.part =
      stage < 3 ? within(buffers.whole, shard.held) : flat_zeros(device_, settings.type, count);
  shard.master = buffers.part;
  if (settings.purpose == Purpose::kInference) return shard;

  if (settings.type != DType::kF32) {
    shard.rounded = buffers.part;
    shard.master = flat_zeros(device_, DType::kF32, shard.held.count);
  }
  unit.accept_gradients(device_, all.count);
  shard.gradient =
      stage < 2 ? within(unit.gradient(), shard.held) : flat_zeros(device_, DType::kF32, count);
  return shard;
}

void Weights::initialise(uint64_t seed) {
  for (const Shard& shard : shards_) shard.initialise(device_, seed);
  round();
}

std::vector<PlacedTensor> Weights::list(Holding holding) const {
  std::vector<PlacedTensor> tensors;
  for (const Shard& shard : shards_) shard.list(shard.master, "", holding, tensors);
  return tensors;
}

void Weights::round() {
  for (const Shard& shard : shards_) {
    if (shard.rounded) launch(device_, Copy{.from = shard.master, .to = {shard.rounded}});
  }
  invalidate();
}

void Weights::invalidate() {
  for (auto& [unit, buffers] : buffers_) buffers.is_current = false;
}

void Weights::prefetch(std::span<Unit* const> units) {
  for (const Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    if (buffers.stage == 0 || std::exchange(buffers.is_current, true)) continue;
    Group& replicas = replicas_of(mesh_, *unit);
    if (!buffers.whole) {
      buffers.whole =
          device_.empty(buffers.part.type(), {1, buffers.part.size() * replicas.size()});
    }
    buffers.gathering = replicas.all_gather(buffers.part, buffers.whole);
  }
}

void Weights::acquire(std::span<Unit* const> units) {
  prefetch(units);
  for (Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    buffers.gathering.wait();
    unit->weights = buffers.whole;
  }
}

void Weights::release(std::span<Unit* const> units) {
  for (Unit* unit : units) {
    unit->weights = {};
    Buffers& buffers = buffers_.at(unit);
    if (buffers.stage < 3) continue;
    buffers.whole = {};
    buffers.is_current = false;
  }
}

}  // namespace megalith

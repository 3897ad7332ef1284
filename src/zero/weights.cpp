#include "zero/weights.h"

#include "base/integers.h"
#include "kernels/copy.h"
#include "offload/offload_windows.h"

namespace megalith {
namespace {

/// The size of each replica's equal part. The last parts may be padding alone.
int64_t part_size(const Unit& unit, const Group& replicas) {
  return round_up(divide_up(unit.size(), replicas.size()), Unit::kAlignment);
}

Tensor within(const Tensor& flat, const Extent& extent) {
  return flat.view({1, extent.count}, extent.first);
}

OffloadSettings tiers_of(const OffloadStore* depot) {
  return depot != nullptr ? depot->settings() : OffloadSettings();
}

/// Whether the master weights are others than the compute weights.
bool has_masters(const ZeroSettings& settings) {
  const OffloadSettings tiers = tiers_of(settings.depot);
  return settings.type != settings.master_type || tiers.optimizer != tiers.parameters;
}

/// Twins exchange their sums on the device, once all passes are over.
bool gathers_on_device(const HeldUnit& held, const OffloadSettings& tiers) {
  return !tiers.moves_gradients() || held.twin_stage.has_value();
}

}  // namespace

int64_t zero_stage_of(Mesh& mesh, const Unit& unit, int64_t stage) {
  return replicas_of(mesh, unit).size() > 1 ? stage : 0;
}

Weights::Weights(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
                 const ZeroSettings& settings)
    : device_(device), mesh_(mesh), depot_(settings.depot) {
  for (const HeldUnit& held : units) shards_.push_back(allocate(held, settings));
}

double Weights::bytes_needed(Mesh& mesh, std::span<const HeldUnit> units,
                             const ZeroSettings& settings, int64_t state_buffers, MemoryTier tier) {
  const OffloadSettings tiers = tiers_of(settings.depot);
  double bytes = 0;
  for (const HeldUnit& held : units) {
    const Group& replicas = replicas_of(mesh, *held.unit);
    const auto copies = [&](int64_t sharded_from) {
      return settings.stage < sharded_from ? replicas.size() : 1;
    };
    int64_t bytes_each = tier == tiers.parameters ? size_of(settings.type) * copies(3) : 0;
    if (settings.purpose == Purpose::kTraining) {
      const int64_t like_masters = (has_masters(settings) ? 1 : 0) + state_buffers;
      const int64_t with_optimizer =
          size_of(settings.master_type) * like_masters + (tiers.any() ? size_of(DType::kF32) : 0);
      if (tier == tiers.optimizer) bytes_each += with_optimizer * copies(1);
      if (tier == MemoryTier::kDevice && gathers_on_device(held, tiers))
        bytes_each += size_of(DType::kF32) * copies(2);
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

  const OffloadSettings tiers = tiers_of(depot_);
  Buffers& buffers = buffers_[&unit];
  buffers.stage = stage;
  buffers.is_resident = stage < 3 && tiers.parameters == MemoryTier::kDevice;
  buffers.fp8_weights = &unit.fp8_weights;
  buffers.fp8_weights->casts_both = buffers.is_resident;
  if (buffers.is_resident) buffers.whole = flat_zeros(device_, settings.type, all.count);
  buffers.part = buffers.is_resident ? within(buffers.whole, shard.held)
                                     : zeros(tiers.parameters, settings.type, count);
  shard.master = buffers.part;
  if (settings.purpose == Purpose::kInference) return shard;

  if (has_masters(settings)) {
    shard.rounded = buffers.part;
    shard.master = zeros(tiers.optimizer, settings.master_type, shard.held.count);
  }
  unit.accept_gradients(device_, all.count);
  if (gathers_on_device(held, tiers)) {
    buffers.gradient_sum =
        stage < 2 ? within(unit.gradient(), shard.held) : flat_zeros(device_, DType::kF32, count);
  }
  shard.gradient =
      tiers.any() ? zeros(tiers.optimizer, DType::kF32, shard.held.count) : buffers.gradient_sum;
  return shard;
}

Tensor Weights::zeros(MemoryTier tier, DType type, int64_t size) {
  return tier == MemoryTier::kDevice ? flat_zeros(device_, type, size)
                                     : depot_->zeros(tier, type, size);
}

void Weights::initialise(uint64_t seed) {
  set_masters([&](Device& device, const Shard& shard) { shard.initialise(device, seed); });
}

std::vector<PlacedTensor> Weights::list(Holding holding) const {
  std::vector<PlacedTensor> tensors;
  for (const Shard& shard : shards_) shard.list(shard.master, "", holding, tensors);
  return tensors;
}

void Weights::round() { set_masters(nullptr); }

/// Without `set` they stay as they are. The compute weights follow.
void Weights::set_masters(const std::function<void(Device&, const Shard&)>& set) {
  const auto visit = [&](Device& device, const Shard& shard) {
    if (set) set(device, shard);
    if (shard.rounded) launch(device, Copy{.from = shard.master, .to = {shard.rounded}});
  };
  if (depot_ == nullptr) {
    for (const Shard& shard : shards_) visit(device_, shard);
  } else {
    std::vector<ShardWithState> all;
    all.reserve(shards_.size());
    for (const Shard& shard : shards_) all.push_back({shard});
    for_each_window(*depot_, all, {.master = set ? Access::kUpdate : Access::kRead, .rounds = true},
                    [&](const ShardWithState& window) { visit(depot_->cpu(), window.shard); });
  }
  invalidate();
}

void Weights::invalidate() {
  for (auto& [unit, buffers] : buffers_) {
    buffers.is_current = false;
    buffers.fp8_weights->clear();
  }
}

void Weights::prefetch(std::span<Unit* const> units) {
  for (const Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    if (buffers.stage == 0 && buffers.is_resident) continue;
    if (std::exchange(buffers.is_current, true)) continue;
    Group& replicas = replicas_of(mesh_, *unit);
    if (!buffers.whole) {
      buffers.whole =
          device_.empty(buffers.part.type(), {1, buffers.part.size() * replicas.size()});
    }
    if (depot_ == nullptr || depot_->settings().parameters == MemoryTier::kDevice) {
      buffers.gathering = replicas.all_gather(buffers.part, buffers.whole);
    } else {
      const Extent own = replicas.share().of(buffers.whole.size());
      buffers.arrival = WeightFetch(*depot_, buffers.part, within(buffers.whole, own));
    }
  }
}

void Weights::acquire(std::span<Unit* const> units) {
  prefetch(units);
  for (Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    if (const Tensor own = buffers.arrival.wait())
      buffers.gathering = replicas_of(mesh_, *unit).all_gather(own, buffers.whole);
    buffers.gathering.wait();
    unit->weights = buffers.whole;
  }
}

void Weights::release(std::span<Unit* const> units) {
  for (Unit* unit : units) {
    unit->weights = {};
    Buffers& buffers = buffers_.at(unit);
    if (buffers.is_resident) continue;
    buffers.fp8_weights->clear();
    buffers.whole = {};
    buffers.is_current = false;
  }
}

}  // namespace megalith

#include "zero/weights.h"

#include "base/error.h"
#include "base/integers.h"
#include "kernels/copy.h"
#include "offload/offload_windows.h"

namespace megalith {
namespace {

/// The size of each replica's equal part. The last parts may be padding alone.
int64_t part_size(const Unit& unit, const Group& replicas) {
  return round_up(divide_up(unit.size(), replicas.size()), Unit::kAlignment);
}

/// The copies of a shard own equal parts of it, so that all ranks share the work of saving.
Extent owned_within(const Extent& part, const Group& copies) {
  const int64_t count = round_up(divide_up(part.count, copies.size()), Unit::kAlignment);
  return overlap(part, {part.first + copies.rank() * count, count});
}

Tensor within(const Tensor& flat, const Extent& extent) {
  return flat.view({1, extent.count}, extent.first);
}

OffloadSettings tiers_of(const OffloadStore* offload) {
  return offload != nullptr ? offload->settings() : OffloadSettings();
}

bool is_trained(const Unit& unit, const ZeroSettings& settings) {
  return settings.purpose == Purpose::kTraining && unit.role == ParameterRole::kTrained;
}

DType compute_type(const Unit& unit, const ZeroSettings& settings) {
  return unit.role == ParameterRole::kState ? DType::kF32 : settings.type;
}

/// Nothing if the compute weights serve as the master weights too. Checkpoints are saved from and
/// loaded into the optimizer's tier, so even weights that are not trained need a copy there.
std::optional<DType> master_type(const Unit& unit, const ZeroSettings& settings) {
  const OffloadSettings tiers = tiers_of(settings.offload);
  const DType compute = compute_type(unit, settings);
  const DType master = is_trained(unit, settings) ? settings.master_type : compute;
  if (master == compute && tiers.optimizer == tiers.parameters) return std::nullopt;
  return master;
}

/// Stages with tied weights exchange their gradients on the device, once all passes are over.
bool accumulates_on_device(const HeldUnit& held, const OffloadSettings& tiers) {
  return !tiers.moves_gradients() || held.tied_stage.has_value();
}

}  // namespace

Weights::Weights(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
                 const ZeroSettings& settings)
    : device_(device), mesh_(mesh), settings_(settings), offload_(settings.offload) {
  for (const HeldUnit& held : units) shards_.push_back(allocate(held));
}

double Weights::bytes_needed(Mesh& mesh, std::span<const HeldUnit> units,
                             const ZeroSettings& settings, int64_t state_buffers, MemoryTier tier) {
  const OffloadSettings tiers = tiers_of(settings.offload);
  double bytes = 0;
  for (const HeldUnit& held : units) {
    const Unit& unit = *held.unit;
    const Group& replicas = shard_group_of(mesh, unit);
    // How many parts a rank holds of what is sharded from that stage on.
    const auto parts = [&](int64_t sharded_from) {
      return settings.stage < sharded_from ? replicas.size() : 1;
    };
    int64_t bytes_each =
        tier == tiers.parameters ? size_of(compute_type(unit, settings)) * parts(3) : 0;
    if (const auto master = master_type(unit, settings); master && tier == tiers.optimizer)
      bytes_each += size_of(*master) * parts(1);
    if (is_trained(unit, settings)) {
      const int64_t with_optimizer =
          size_of(settings.master_type) * state_buffers + (tiers.any() ? size_of(DType::kF32) : 0);
      if (tier == tiers.optimizer) bytes_each += with_optimizer * parts(1);
      if (tier == MemoryTier::kDevice && accumulates_on_device(held, tiers))
        bytes_each +=
            size_of(DType::kF32) * parts(settings.sums == GradientSums::kReproducible ? 1 : 2);
    }
    bytes += static_cast<double>(part_size(unit, replicas)) * static_cast<double>(bytes_each);
  }
  return bytes;
}

Shard Weights::allocate(const HeldUnit& held) {
  Unit& unit = *held.unit;
  const Group& replicas = shard_group_of(mesh_, unit);
  const int64_t stage = replicas.size() > 1 ? settings_.stage : 0;
  const int64_t count = part_size(unit, replicas);
  const Extent part{replicas.rank() * count, count};
  const Extent all{0, replicas.size() * count};
  const bool is_tied_copy = held.tied_stage && *held.tied_stage < mesh_.pipeline.rank();
  Shard shard{.unit = &unit,
              .held = stage == 0 ? all : part,
              .owned = is_tied_copy ? Extent() : owned_within(part, shard_copies_of(mesh_, unit)),
              .is_whole = stage == 0};

  const OffloadSettings tiers = tiers_of(offload_);
  const DType type = compute_type(unit, settings_);
  Buffers& buffers = buffers_[&unit];
  buffers.stage = stage;
  buffers.is_resident = stage < 3 && tiers.parameters == MemoryTier::kDevice;
  buffers.fp8_weights = &unit.fp8_weights;
  buffers.fp8_weights->casts_both = buffers.is_resident;
  if (buffers.is_resident) buffers.whole = flat_zeros(device_, type, all.count);
  buffers.part = buffers.is_resident ? within(buffers.whole, shard.held)
                                     : zeros(tiers.parameters, type, count);
  shard.master = buffers.part;
  if (const std::optional<DType> master = master_type(unit, settings_)) {
    shard.rounded = buffers.part;
    shard.master = zeros(tiers.optimizer, *master, shard.held.count);
  }
  if (!is_trained(unit, settings_)) return shard;

  unit.accept_gradients(device_, all.count);
  if (accumulates_on_device(held, tiers)) {
    const bool is_in_place = stage < 2 && settings_.sums != GradientSums::kReproducible;
    buffers.gradient_sum = is_in_place ? within(unit.gradient(), shard.held)
                                       : flat_zeros(device_, DType::kF32, shard.held.count);
  }
  shard.gradient =
      tiers.any() ? zeros(tiers.optimizer, DType::kF32, shard.held.count) : buffers.gradient_sum;
  return shard;
}

Tensor Weights::zeros(MemoryTier tier, DType type, int64_t size) {
  return tier == MemoryTier::kDevice ? flat_zeros(device_, type, size)
                                     : offload_->zeros(tier, type, size);
}

void Weights::initialise(uint64_t seed) {
  set_masters([&](Device& device, const Shard& shard) { shard.initialise(device, seed); }, shards_);
}

std::vector<PlacedTensor> Weights::list(Holding holding) const {
  std::vector<PlacedTensor> tensors;
  for (const Shard& shard : shards_) shard.list(shard.master, "", holding, tensors);
  return tensors;
}

std::vector<Shard> Weights::trained_shards() const {
  std::vector<Shard> trained = shards_;
  std::erase_if(trained, [](const Shard& shard) { return !shard.gradient; });
  return trained;
}

void Weights::round() { set_masters(nullptr, shards_); }

void Weights::add_to_state(const Parameter& state, std::span<const float> change) {
  expect(std::ssize(change) == state.spec().placement.global.size(), "a change fits its state");
  const auto shard = std::ranges::find(shards_, &state.unit(), &Shard::unit);
  if (shard == shards_.end() || device_.as_dry() != nullptr) return;
  for (const ShardBox& box : shard->boxes(Holding::kHeld)) {
    if (box.spec != &state.spec()) continue;
    std::vector<float> values(box.global.shape.size());
    memory().download(box.within(shard->master), values.data());
    for (int64_t i = box.first(); float& value : values) value += change[i++];
    memory().upload(values.data(), box.within(shard->master));
  }
  set_masters(nullptr, {&*shard, 1});
}

void Weights::change(const Unit& unit, const std::function<void(Device&, const Shard&)>& edit) {
  const auto shard = std::ranges::find(shards_, &unit, &Shard::unit);
  if (shard != shards_.end()) set_masters(edit, {&*shard, 1});
}

/// Calls `set`, if there is one, and then rounds the master weights into the compute weights.
void Weights::set_masters(const std::function<void(Device&, const Shard&)>& set,
                          std::span<const Shard> shards) {
  const auto visit = [&](Device& device, const Shard& shard) {
    if (set) set(device, shard);
    if (shard.rounded) launch(device, Copy{.from = shard.master, .to = {shard.rounded}});
  };
  if (offload_ == nullptr) {
    for (const Shard& shard : shards) visit(device_, shard);
  } else {
    std::vector<ShardWithState> all;
    all.reserve(shards.size());
    for (const Shard& shard : shards) all.push_back({shard});
    for_each_window(*offload_, all,
                    {.master = set ? Access::kUpdate : Access::kRead, .rounds = true},
                    [&](const ShardWithState& window) { visit(offload_->cpu(), window.shard); });
  }
  for (const Shard& shard : shards) buffers_.at(shard.unit).invalidate();
}

void Weights::invalidate() {
  for (auto& [unit, buffers] : buffers_) {
    if (unit->role == ParameterRole::kTrained) buffers.invalidate();
  }
}

void Weights::prefetch(std::span<Unit* const> units) {
  for (const Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    if (buffers.stage == 0 && buffers.is_resident) continue;
    if (std::exchange(buffers.is_current, true)) continue;
    Group& replicas = shard_group_of(mesh_, *unit);
    if (!buffers.whole) {
      buffers.whole =
          device_.empty(buffers.part.type(), {1, buffers.part.size() * replicas.size()});
    }
    if (tiers_of(offload_).parameters == MemoryTier::kDevice) {
      buffers.gathering = replicas.all_gather(buffers.part, buffers.whole);
    } else {
      const Extent own = replicas.share().of(buffers.whole.size());
      buffers.arrival = WeightFetch(*offload_, buffers.part, within(buffers.whole, own));
    }
  }
}

void Weights::acquire(std::span<Unit* const> units) {
  prefetch(units);
  for (Unit* unit : units) {
    Buffers& buffers = buffers_.at(unit);
    if (const Tensor own = buffers.arrival.wait())
      buffers.gathering = shard_group_of(mesh_, *unit).all_gather(own, buffers.whole);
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

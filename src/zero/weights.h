// The weights of the units that this rank runs. ZeRO shards them over the replicas:
//
//   stage   optimizer state and master weights   gradients   compute weights
//   0       whole                                whole       whole
//   1       sharded                              whole       whole
//   2       sharded                              sharded     whole
//   3       sharded                              sharded     sharded
//
// Units that are frozen or hold state have only compute weights, and with offloading a copy in the
// tier from which checkpoints are saved.
//
// From stage 1 on, a unit's compute weights are gathered just before their first use after an
// update, while the layer before it runs. Stage 3 drops them after every use. Experts are
// sharded over the replicas that have the same ones. With hybrid sharding, each group of
// neighbouring replicas shards a copy of its own.
//
// A unit's copies in FP8 last until its compute weights change or are dropped.
//
// With offloading, the shards' buffers are in host memory or on the disk. Offloaded compute weights
// are fetched and dropped as in stage 3, even on a single rank.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "comm/mesh.h"
#include "offload/offload_store.h"
#include "params/shard.h"

namespace megalith {

struct HeldUnit {
  Unit* unit = nullptr;
  /// The other pipeline stage that holds it too, as the first and the last do a tied embedding.
  std::optional<int> tied_stage;
};

/// How gradients are summed over micro-batches and ranks.
enum class GradientSums {
  kFp32,
  kBf16,          ///< They accumulate in fp32 on each rank, but travel in bf16.
  kReproducible,  ///< In 64-bit fixed point, where the order of the terms changes no bit.
};

struct ZeroSettings {
  int64_t stage = 0;
  DType type = DType::kF32;
  Purpose purpose = Purpose::kTraining;
  OffloadStore* offload = nullptr;  ///< Null if nothing is offloaded.
  DType master_type = DType::kF32;  ///< And that of the optimizer's state.
  GradientSums sums = GradientSums::kFp32;
};

class Weights {
 public:
  /// They are zero until they are initialised or loaded.
  Weights(Device& device, Mesh& mesh, std::span<const HeldUnit> units,
          const ZeroSettings& settings);

  /// What the constructor would allocate in a tier, plus an optimizer with `state_buffers`.
  static double bytes_needed(Mesh& mesh, std::span<const HeldUnit> units,
                             const ZeroSettings& settings, int64_t state_buffers, MemoryTier tier);

  const ZeroSettings& settings() const { return settings_; }

  /// In the order of the units.
  const std::vector<Shard>& shards() const { return shards_; }

  /// Those that have a gradient.
  std::vector<Shard> trained_shards() const;

  /// Where a shard's fp32 gradient is summed on the device: the shard's own gradient, unless that
  /// is offloaded. Empty if each micro-batch's gradient is offloaded at once.
  const Tensor& gradient_sum(const Unit& unit) const { return buffers_.at(&unit).gradient_sum; }

  /// Uploads and downloads the master weights and the optimizer's state.
  TensorMemory& memory() const {
    return offload_ != nullptr ? offload_->optimizer_memory() : device_;
  }

  void initialise(uint64_t seed);

  /// The master weights. Call round() after writing to them.
  std::vector<PlacedTensor> list(Holding holding) const;

  /// Rounds the master weights into the compute weights.
  void round();

  /// Changes a parameter of the role kState, which is a vector, if this pipeline stage holds it.
  /// All ranks call it together, between steps.
  void add_to_state(const Parameter& state, std::span<const float> change);

  /// Lets `edit` change the master weights of a unit between steps, if this pipeline stage holds
  /// it. Offloaded ones come in parts.
  void change(const Unit& unit, const std::function<void(Device&, const Shard&)>& edit);

  /// Marks the gathered weights as stale, after each rank has updated its own part of them.
  void invalidate();

  /// Starts gathering units that will soon be acquired.
  void prefetch(std::span<Unit* const> units);

  /// Puts the units' weights in place, until release().
  void acquire(std::span<Unit* const> units);
  void release(std::span<Unit* const> units);

 private:
  struct Buffers {
    int64_t stage = 0;  // It is 0 in a shard group of one rank.
    bool is_resident = true;
    Tensor part;   // This rank's compute weights.
    Tensor whole;  // Unless they are resident, only while they are in use.
    Tensor gradient_sum;
    bool is_current = false;
    WeightFetch arrival;
    Pending gathering;
    Fp8Weights* fp8_weights = nullptr;

    void invalidate() {
      is_current = false;
      fp8_weights->clear();
    }
  };

  Shard allocate(const HeldUnit& held);
  Tensor zeros(MemoryTier tier, DType type, int64_t size);
  void set_masters(const std::function<void(Device&, const Shard&)>& set,
                   std::span<const Shard> shards);

  Device& device_;
  Mesh& mesh_;
  ZeroSettings settings_;
  OffloadStore* offload_;
  std::vector<Shard> shards_;
  std::map<const Unit*, Buffers> buffers_;
};

}  // namespace megalith

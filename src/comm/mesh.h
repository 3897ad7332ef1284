// The device mesh: a job's ranks as a grid with five axes. From the innermost, which has the
// fastest links, they are tensor, sequence, context, data and pipeline. The expert axis and hybrid
// sharding add no ranks: they subdivide the ranks that otherwise hold the same weights.
#pragma once

#include "comm/group.h"
#include "comm/world.h"

namespace megalith {

/// The size of each axis.
struct MeshShape {
  int64_t tensor = 1;
  int64_t sequence = 1;  ///< Ulysses.
  int64_t context = 1;
  int64_t data = 1;
  int64_t pipeline = 1;
  int64_t experts = 1;  ///< It divides the replicas.
  /// Hybrid sharding: ZeRO shards over this many neighbouring replicas, and replicates beyond them.
  /// It divides the replicas, and is 0 to shard over all of them.
  int64_t shards = 0;

  /// The ranks with the same weights.
  int64_t replicas() const { return sequence * context * data; }
  int64_t ranks() const { return tensor * replicas() * pipeline; }
};

/// The two groups into which hybrid sharding splits the replicas. Without it, each has one rank.
struct HybridGroups {
  Group shards;  ///< Neighbours, which hold one copy of the training state between them.
  Group copies;  ///< The ranks that hold the same shard.
};

class Mesh {
 public:
  /// The shape has as many ranks as the world. With `gathers_while_reducing`, as in ZeRO-3, the
  /// gradients get links of their own, so that they and the weights do not wait for each other.
  Mesh(World& of, Device& device, const MeshShape& shape, bool gathers_while_reducing = false);

  /// How many of the replicas split the tokens of one micro-batch.
  int64_t token_ranks() const { return int64_t{sequence.size()} * context.size(); }

  /// The data-parallel rank. Ranks that differ in it read different samples.
  int64_t data_rank() const { return replicas.rank() / token_ranks(); }
  int64_t data_size() const { return replicas.size() / token_ranks(); }

  World& world;
  bool is_hybrid;
  Group tensor;
  Group sequence;
  Group context;
  Group replicas;  ///< The sequence, context and data axes: the ranks with the same weights.
  Group pipeline;  ///< The only one that sends and receives.
  Group experts;   ///< Neighbouring replicas, which split each block's experts.
  /// The replicas with the same experts, if there is an expert axis but no hybrid sharding.
  Group expert_replicas;
  HybridGroups hybrid;
  HybridGroups expert_hybrid;  ///< Of the replicas with the same experts.
  Group all;
};

}  // namespace megalith

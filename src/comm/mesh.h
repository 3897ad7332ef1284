// The ranks of a job as a grid with four named axes. From the one along which neighbours lie, and
// so the fastest links: tensor, sequence, data, pipeline. The expert axis takes no ranks of its
// own: it divides those that have the same weights otherwise.
#pragma once

#include "comm/group.h"
#include "comm/world.h"

namespace megalith {

/// The size of each axis.
struct MeshShape {
  int64_t tensor = 1;
  int64_t sequence = 1;  ///< Ulysses.
  int64_t data = 1;
  int64_t pipeline = 1;
  int64_t experts = 1;  ///< It divides sequence * data.

  int64_t ranks() const { return tensor * sequence * data * pipeline; }
};

class Mesh {
 public:
  /// The shape has as many ranks as the world.
  Mesh(World& of, Device& device, const MeshShape& shape);

  /// This rank's place among those that read different samples.
  int64_t data_rank() const { return replicas.rank() / sequence.size(); }
  int64_t data_size() const { return replicas.size() / sequence.size(); }

  World& world;
  Group tensor;
  Group sequence;
  Group replicas;  ///< The sequence and data axes together: the ranks with the same weights.
  Group pipeline;  ///< The only one that sends and receives.
  Group all;
  Group experts;          ///< Neighbouring replicas, which share out the experts of each block.
  Group expert_replicas;  ///< The replicas with the same experts, if there is an expert axis.
};

}  // namespace megalith

// Turns counts into time, at speeds that are stated and not measured. Nothing is taken to overlap.
#pragma once

#include "plan/rehearsal.h"

namespace megalith {

/// Each is that of one rank.
struct Speeds {
  double gemm_tflops = 0;
  double memory_gb_per_s = 0;
  double link_gb_per_s = 0;     ///< Sent within a node.
  double network_gb_per_s = 0;  ///< Sent by a group that spans nodes.
  double latency_us = 0;        ///< Of a launch, and of each round of a collective.
  int64_t ranks_per_node = 0;
};

/// In seconds.
struct StepTime {
  double compute = 0;
  double communication = 0;
  double bubble = 0;

  double total() const { return compute + communication + bubble; }
};

/// Without any bubble.
StepTime time_of(const Costs& costs, const MeshShape& mesh, const Speeds& speeds);

}  // namespace megalith

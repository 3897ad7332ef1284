// Predicts the step time from counted work and assumed speeds, with no overlap of compute and
// communication.
#pragma once

#include "pipeline/layout.h"
#include "plan/dry_run.h"

namespace megalith {

/// Per rank.
struct Speeds {
  double gemm_tflops = 0;
  double memory_gb_per_s = 0;
  double link_gb_per_s = 0;     ///< Intra-node bandwidth.
  double network_gb_per_s = 0;  ///< For groups that span nodes.
  double latency_us = 0;        ///< Per kernel launch, and per round of a collective.
  int64_t ranks_per_node = 0;
};

/// In seconds.
struct StepTime {
  double compute = 0;
  double communication = 0;
  double bubble = 0;

  double total() const { return compute + communication + bubble; }
};

/// Excludes the pipeline bubble.
StepTime time_of(const Costs& costs, const MeshShape& mesh, const Speeds& speeds);

/// The pipeline bubble of one step, in units of a stage's time for one micro-batch. It simulates
/// the real schedules, assuming equal virtual stages, instant messages, and equal times for the
/// forward pass, the input gradient and the weight gradients.
double idle_micro_batches(const Layout& layout, int64_t micro_batches);

}  // namespace megalith

// A pipeline stage's schedule, as a list of tasks. A job without a pipeline has a single stage.
//
// The model is cut into stages * chunks pieces, dealt to the stages in turn. A stage starts with as
// many forward passes as it takes for the first gradient to come back, and then alternates (1F1B).
// The zero-bubble form (ZB-H1) defers stage s's weight gradients by s passes, so that they fill the
// time in which the last gradients travel to the first stage.
//
// In plain 1F1B a stage needs each message as soon as it is sent, so nothing can hide its transfer.
// The eager and the interleaved forms start with one more forward pass for each later stage.
#pragma once

#include <cstdint>
#include <vector>

namespace megalith {

struct Task {
  /// The two kinds that post receives are added by with_receives() (pipeline/timeline.h).
  enum class Kind { kForward, kBackward, kWeightGradients, kReceiveActivations, kReceiveGradients };

  Kind kind = Kind::kForward;
  int64_t micro_batch = 0;
  int64_t chunk = 0;  ///< Among this stage's.

  bool operator==(const Task&) const = default;
};

struct PipelineShape {
  int64_t stages = 1;
  int64_t chunks = 1;
  bool zero_bubble = false;
  bool is_eager = false;

  /// Whether a stage's backward tasks leave the weight gradients to tasks of their own.
  bool defers_weights(int64_t stage) const { return zero_bubble && stage > 0; }

  /// How long a message may take without slowing a full pipeline, in forward passes of a chunk.
  double slack() const {
    if (chunks > 1) return 1;
    return is_eager ? 1.5 : 0;
  }

  /// How many sends in one direction a stage leaves in flight before it waits for the oldest.
  int64_t sends_in_flight() const { return chunks > 1 ? 2 * stages : 2; }
};

std::vector<Task> training_schedule(const PipelineShape& shape, int64_t stage,
                                    int64_t micro_batches);

/// Forward tasks alone, the same on every stage.
std::vector<Task> inference_schedule(const PipelineShape& shape, int64_t micro_batches);

}  // namespace megalith

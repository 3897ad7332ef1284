// Ring attention, the strategy of context parallelism.
//
// A rank's queries stay where they are. In step i they attend to the keys and values of the rank i
// places before, while those of the next step arrive. Each rank sends its own straight to the rank
// that needs them, so that it can leave out those which the mask hides. The backward pass fetches
// them again and sends their gradients back, and nothing of other ranks is kept in between.
//
// The first and the last step use the rank's own keys, so every message overlaps with a step.
#pragma once

#include <memory>
#include <utility>

#include "ops/attention/attention.h"
#include "ops/parallel/context_split.h"

namespace megalith {

class RingAttention final : public AttentionStrategy {
 public:
  /// `source` has the keys of cross-attention, and may be null if there is none.
  RingAttention(Group& ranks, std::shared_ptr<const ContextSplit> tokens,
                std::shared_ptr<const ContextSplit> source)
      : ranks_(ranks), tokens_(std::move(tokens)), source_(std::move(source)) {}

  void forward(Device& device, const AttentionSite& site, AttentionOperands& operands) override;
  void backward(Device& device, const AttentionSite& site,
                const AttentionBackward& kernel) override;

 private:
  /// Calls `body(step, the keys and values that it needs)` for each step.
  template <class Body>
  void for_steps(Device& device, const AttentionSite& site, const AttentionOperands& operands,
                 const Body& body);

  Group& ranks_;
  std::shared_ptr<const ContextSplit> tokens_;
  std::shared_ptr<const ContextSplit> source_;
};

}  // namespace megalith

// What a pass over some layers runs on. Nothing of it is global, so a process may hold several. Ops
// refer to it until their backward pass is over.
#pragma once

#include "comm/mesh.h"
#include "params/unit.h"
#include "tape/tape.h"

namespace megalith {

struct LossTerm {
  Tensor sum;     ///< fp64 [1, 1]; over all ranks, everything is added once.
  Tensor weight;  ///< fp32 [1, 1], in training: the gradient is that of weight * sum.
};

struct Losses {
  LossTerm tokens;     ///< A sum over targets.
  LossTerm sentences;  ///< BERT's, a sum over samples.

  /// The routers', with its coefficient: each micro-batch's counts once for each of its samples.
  /// It may be left out, together with the loads.
  LossTerm balance;
  Tensor expert_loads;  ///< fp64 [1, the experts of all blocks]: the tokens that chose each.
};

struct PassSettings {
  Purpose purpose = Purpose::kInference;

  /// Megatron's sequence parallelism: between the blocks' matrix products, each rank of the tensor
  /// axis holds only its part of the tokens.
  bool shards_tokens = false;

  /// Selective recomputation: attention's output is not kept for the backward pass.
  bool recomputes_attention = false;

  /// The blocks' linear layers multiply in FP8.
  bool uses_fp8 = false;

  Losses losses;
};

struct Context : PassSettings {
  Context(Device& on, Mesh& ranks, const PassSettings& settings)
      : PassSettings(settings), device(on), mesh(ranks), tape(is_training()) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Whether dropout is on and gradients are wanted.
  bool is_training() const { return purpose == Purpose::kTraining; }

  /// Whether the model is asked for predictions, and not for a loss.
  bool is_generating() const { return !losses.tokens.sum; }

  Device& device;
  Mesh& mesh;
  Tape tape;
};

}  // namespace megalith

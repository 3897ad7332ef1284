// What one pass over a model runs on. Nothing of it is global, so a process may hold several.
#pragma once

#include "params/unit.h"
#include "tape/tape.h"

namespace megalith {

struct Context {
  Context(Device& on, Purpose purpose)
      : device(on), is_training(purpose == Purpose::kTraining), tape(is_training) {}

  Device& device;
  bool is_training;  ///< Whether dropout is on and gradients are wanted.
  Tape tape;

  /// Selective recomputation: attention's output is not kept for the backward pass.
  bool recomputes_attention = false;

  Tensor loss_sum;     ///< fp64 [1, 1], to which the loss of every target is added.
  Tensor loss_weight;  ///< fp32 [1, 1], in training: the gradient is that of weight * sum.
};

}  // namespace megalith

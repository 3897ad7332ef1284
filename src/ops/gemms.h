// The three matrix products of a linear layer on one rank, in the compute type or in FP8.
//
// In FP8, activations and weights are E4M3 and gradients E5M2. A weight's unit keeps its copies.
#pragma once

#include <variant>

#include "tape/context.h"

namespace megalith {

struct Linear {
  Parameter* weight = nullptr;  ///< [outputs, inputs]
  Parameter* bias = nullptr;    ///< Optional [1, outputs].
  bool allows_fp8 = false;

  bool is_fp8(const Context& context) const { return allows_fp8 && context.uses_fp8; }
};

/// A layer's input or its result's gradient. A product in FP8 casts one that is not cast already.
using Factor = std::variant<Tensor, Fp8Matrix>;

/// Room for an input in FP8, with a transposed copy if the tape will want one.
Fp8Matrix empty_fp8_input(Context& context, Shape shape);
Fp8Matrix empty_fp8_gradient(Context& context, Shape shape);

/// For both products of the backward pass, so that it is cast only once.
Factor gradient_factor(Context& context, const Tensor& gradient, const Linear& weights);

/// All are optional.
struct Ending {
  Tensor bias;
  Tensor residual;
  Tensor out;  ///< Otherwise a new tensor.
};

/// x · transpose(weight) + bias + residual
Tensor project(Context& context, const Factor& x, const Linear& weights, Ending ending);

Tensor input_gradient(Context& context, const Factor& gradient, const Linear& weights,
                      Tensor out = {});

/// For the kernel that writes the gradient of a layer's result, which can sum it for the bias on
/// the way. `weights` is then left without its bias, so that weight_gradients() does not sum it
/// again. There is no destination in FP8, or if the tape puts the weights' gradients off.
Destination take_bias_gradient(Context& context, Linear& weights);

/// The tape may put these off.
void weight_gradients(Context& context, const Factor& gradient, const Factor& x,
                      const Linear& weights);

}  // namespace megalith

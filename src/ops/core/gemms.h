// The three GEMMs of a linear layer on one rank, in the compute type or in FP8.
//
// In FP8, activations and weights are E4M3 and gradients E5M2. A weight's unit caches its casts.
#pragma once

#include <memory>
#include <variant>

#include "ops/core/lora.h"
#include "tape/context.h"

namespace megalith {

struct LinearWeights {
  Parameter* weight = nullptr;  ///< [outputs, inputs]
  Parameter* bias = nullptr;    ///< Optional [1, outputs].
  bool allows_fp8 = false;
  std::shared_ptr<const LoraWeights> lora;  ///< Optional.

  bool is_fp8(const Context& context) const { return allows_fp8 && context.fp8; }

  /// Whether its input and its result's gradient may come in FP8 alone, which LoRA cannot read.
  bool takes_casts(const Context& context) const { return is_fp8(context) && !lora; }

  /// Whether the weight or the bias is trained.
  bool is_trained() const {
    return weight->is_trained() || (bias != nullptr && bias->is_trained());
  }

  /// What the backward pass needs of the layer's input: for a frozen weight, only the slot.
  Value input_to_save(const Value& x) const {
    return weight->is_trained() || lora ? x.to_save() : Value{.slot = x.slot};
  }
};

/// A layer's input or its result's gradient. A GEMM in FP8 casts one that is not cast already.
using GemmOperand = std::variant<Tensor, Fp8Matrix>;

/// Room for an input in FP8, with a transposed copy if the tape will want one.
Fp8Matrix empty_fp8_input(Context& context, Shape shape);
Fp8Matrix empty_fp8_gradient(Context& context, Shape shape);

/// The gradient as both GEMMs of the backward pass read it, so that FP8 casts it only once.
GemmOperand gradient_operand(Context& context, const Tensor& gradient,
                             const LinearWeights& weights);

/// What a GEMM adds to its result, and where it writes. All are optional.
struct Epilogue {
  Tensor bias;
  Tensor residual;
  Tensor out;  ///< Otherwise a new tensor.
};

/// x · transpose(weight) + bias + residual, and LoRA's term.
Tensor project(Context& context, const GemmOperand& x, const LinearWeights& weights,
               Epilogue epilogue);

/// The same in steps, for a GEMM that is postponed until its unit no longer has the weight, or that
/// takes only some rows of a cast. The epilogue must have an `out`, and LoRA is left to the caller.
GemmOperand input_operand(Context& context, const GemmOperand& x, const LinearWeights& weights);
GemmOperand weight_operand(Context& context, const LinearWeights& weights);
void project(Device& device, const GemmOperand& x, const GemmOperand& weight,
             const Epilogue& epilogue);

/// The tensor that a forward GEMM reads: in FP8, the values.
const Tensor& tensor_in(const GemmOperand& x);

/// gradient · weight. Like weight_gradients(), it leaves LoRA's term to a LoraBackward.
Tensor input_gradient(Context& context, const GemmOperand& gradient, const LinearWeights& weights,
                      Tensor out = {});

/// For the kernel that writes the gradient of a layer's result, which can sum it for the bias on
/// the way. `weights` is then left without its bias, so that weight_gradients() does not sum it
/// again. There is no destination in FP8, or if the tape defers the weights' gradients.
Destination take_bias_gradient(Context& context, LinearWeights& weights);

enum class When {
  kNow,
  kDuringNextCollective,  ///< Of tensor parallelism, or now if the pass overlaps none.
};

/// Adds to the gradients of the weight and the bias, if they are trained. The tape may defer that.
void weight_gradients(Context& context, const GemmOperand& gradient, const GemmOperand& x,
                      const LinearWeights& weights, When when = When::kNow);

/// The same at once, and never in FP8.
void plain_weight_gradients(Device& device, const Tensor& gradient, const Tensor& x,
                            const LinearWeights& weights);

}  // namespace megalith

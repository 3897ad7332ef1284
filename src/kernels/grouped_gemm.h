// Grouped GEMMs for MoE: many linear layers of one shape, each on its own group of rows. The row
// counts stay on the device, so the host does not wait for them.
//
// `offsets` is int64 [groups + 1, 1], and does not descend: group g has the rows from offsets[g] up
// to offsets[g + 1]. A group may be empty. Rows of no group are neither read nor written, but the
// dry device counts all rows, in equal groups.
#pragma once

#include "base/integers.h"
#include "kernels/launch.h"

namespace megalith {

/// Contiguous matrices of one shape at a fixed stride in a buffer, such as the weights of a rank's
/// experts. The elements between them are neither read nor written.
struct MatrixStack {
  Tensor flat;  ///< [1, elements], from the start of the first matrix. Null for no stack.
  Shape shape;
  int64_t count = 0;
  int64_t stride = 0;  ///< Elements from one matrix to the next.

  explicit operator bool() const { return static_cast<bool>(flat); }

  /// Null if there is no stack.
  Tensor operator[](int64_t i) const { return flat ? flat.view(shape, i * stride) : Tensor(); }
};

/// A Destination for each matrix of a stack.
struct StackDestination {
  MatrixStack stack;
  Write write = Write::kOverwrite;

  bool adds() const { return write == Write::kAdd; }
  Destination operator[](int64_t i) const { return {stack[i], write}; }
};

/// A GPU's workspace for either kernel holds CUTLASS's descriptors, and then the groups' sizes and
/// addresses.
inline constexpr int64_t kCutlassWorkspaceBytes = 256 * kKiB;
inline constexpr int64_t kGemmTableBytesPerGroup = 80;

constexpr int64_t grouped_gemm_workspace_bytes(int64_t groups) {
  return kCutlassWorkspaceBytes + groups * kGemmTableBytesPerGroup;
}

/// out = x · weights[g] + biases[g] on the rows of each group g: the forward pass if the weights
/// are transposed, and otherwise the gradient of its input.
struct GroupedGemm {
  Tensor x;  ///< [rows, k]
  Tensor offsets;
  MatrixStack weights;  ///< Of [k, n], or of [n, k] if transposed.
  bool transpose_weights = false;
  MatrixStack biases;  ///< Optional, of [1, n].
  Tensor out;          ///< [rows, n]

  /// The label of each group's Gemm in a profile.
  std::string form() const;

  MEGALITH_KERNEL;
};

/// The fp32 gradients of the forward pass's weights and biases. An empty group's are zero.
struct GroupedGemmWeightGradient {
  Tensor out_gradient;  ///< [rows, n]
  Tensor x;             ///< [rows, k]
  Tensor offsets;
  StackDestination weights;  ///< Of [n, k].
  StackDestination biases;   ///< Optional, of [1, n].

  std::string form() const;

  MEGALITH_KERNEL;
};

}  // namespace megalith

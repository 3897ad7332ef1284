// Matrix products through cuBLASLt.
//
// A product's algorithm is the first that the library's heuristic offers, and is kept for later
// products of the same form. Nothing is timed, and partial sums are added in fp32 in a fixed order,
// so a card and a library version always give the same bits.
#pragma once

#include <memory>

#include "device/cuda/runtime.h"
#include "device/cuda/workspaces.h"
#include "device/tensor.h"

namespace megalith {

/// out = a · b + addend + bias, for row-major matrices with any stride and alignment.
struct CublasProduct {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;
  Tensor addend;  ///< Optional; may be `out`.
  Tensor bias;    ///< Optional.
  Tensor out;
};

class Cublas {
 public:
  virtual ~Cublas() = default;

  /// `workspace` has kCublasWorkspaceBytes. Returns false, with nothing queued, if the library has
  /// no algorithm for the product.
  [[nodiscard]] virtual bool try_multiply(const CublasProduct& product, void* workspace) = 0;

  /// Throws in that case.
  void multiply(const CublasProduct& product, void* workspace);
};

/// Refuses a machine that lacks the library.
std::unique_ptr<Cublas> open_cublas(cudaStream_t stream);

}  // namespace megalith

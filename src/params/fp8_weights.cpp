#include "params/fp8_weights.h"

namespace megalith {

const Fp8Matrix& Fp8Weights::of(Device& device, const Tensor& weight, Fp8Matrix::Copies copy) {
  Fp8Matrix& kept = by_address_[weight.data()];
  if (copy == Fp8Matrix::kValues ? kept.values : kept.transposed) return kept;
  const Fp8Matrix cast =
      Fp8Matrix::empty(device, DType::kE4M3, weight.shape(), casts_both ? Fp8Matrix::kBoth : copy);
  launch(device, ToFp8{weight, cast});
  if (cast.values) kept.values = cast.values;
  if (cast.transposed) kept.transposed = cast.transposed;
  kept.scale = cast.scale;
  return kept;
}

}  // namespace megalith

// Helpers with which each kernel's .cpp file states its shape rules and its cost.
#pragma once

#include "kernels/launch.h"

namespace megalith::operand_rules {

using enum DType;

/// A tensor of this type and shape, with any stride.
inline bool is_view(const Tensor& x, DType type, Shape shape) {
  return x && x.type() == type && x.shape() == shape && x.size() > 0;
}

inline bool is(const Tensor& x, DType type, Shape shape) {
  return is_view(x, type, shape) && x.is_contiguous();
}

inline bool is_like(const Tensor& x, const Tensor& model) {
  return is(x, model.type(), model.shape());
}

inline bool is_real_view(const Tensor& x) { return x && x.size() > 0 && is_compute_type(x.type()); }

inline bool is_real(const Tensor& x) { return is_real_view(x) && x.is_contiguous(); }

inline bool indexes(const Tensor& ids, const Tensor& x) { return is(ids, kI64, {x.rows(), 1}); }

/// One value for each column of x.
inline bool spans(const Tensor& vector, DType type, const Tensor& x) {
  return is(vector, type, {1, x.columns()});
}

inline double traffic(const Tensor& x) { return static_cast<double>(x.bytes()); }
inline double traffic(const Destination& to) { return traffic(to.tensor) * (to.adds() ? 2 : 1); }

/// What a kernel reads and writes if it passes over each operand once.
template <class... Operands>
double bytes(const Operands&... operands) {
  return (traffic(operands) + ...);
}

}  // namespace megalith::operand_rules

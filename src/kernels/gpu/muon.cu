#include "kernels/muon.h"

#include "kernels/gpu/update_rule.h"

namespace megalith {
namespace {

using namespace gpu;

template <class T>
void muon_momentum(GpuDevice& device, const MuonMomentum& call) {
  const auto gradient = matrix<float>(call.operands.gradient);
  const auto first_moment = matrix<float>(call.first_moment);
  const auto direction = matrix<T>(call.direction);
  const MovingAverage mean(call.momentum);
  const bool is_nesterov = call.is_nesterov;
  const auto body = [=] __device__(const UpdateStep& step, int64_t, int64_t at) {
    const Group g = gradient.load(0, at) * step.gradient_factor;
    const Group moment = mean(first_moment.load(0, at), g);
    first_moment.store(0, at, moment);
    direction.store(0, at, is_nesterov ? mean(moment, g) : moment);
  };
  for_each_updated_group(device, StepSource(call.operands), call.direction.shape(), body);
}

/// A step that only multiplies by the inverse of a norm.
struct InverseNorm {
  const double* squared_norm;

  __device__ UpdateStep operator()() const {
    return {{}, static_cast<float>(1 / (sqrt(*squared_norm) + DivideByNorm::kEpsilon)), true};
  }
};

template <class T>
void divide_by_norm(GpuDevice& device, const DivideByNorm& call) {
  const auto x = matrix<T>(call.x);
  const auto body = [=] __device__(const UpdateStep& step, int64_t row, int64_t column) {
    x.store(row, column, x.load(row, column) * step.gradient_factor);
  };
  for_each_updated_group(device, InverseNorm{call.squared_norm.data<double>()}, call.x.shape(),
                         body);
}

template <class T>
void matrix_polynomial(GpuDevice& device, const MatrixPolynomial& call) {
  const auto x = matrix<T>(call.x);
  const auto square = matrix<float>(call.square);
  const float constant = call.constant;
  const float linear = call.linear;
  const float quadratic = call.quadratic;
  for_each_group(device, call.x.shape(), [=] __device__(int64_t row, int64_t column) {
    Group diagonal;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) diagonal[i] = column + i == row ? constant : 0;
    x.store(row, column,
            diagonal + x.load(row, column) * linear + square.load(row, column) * quadratic);
  });
}

template <class T>
struct MuonRule {
  Matrix<T> direction;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& /*gradient*/, const Group& decay) const {
    return weights - (decay * weights + direction.load(0, at)) * scalars.learning_rate;
  }
};

}  // namespace

void MuonMomentum::run(GpuDevice& device) const {
  with_type(direction.type(), [&]<class T>(T) { muon_momentum<T>(device, *this); });
}

void DivideByNorm::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { divide_by_norm<T>(device, *this); });
}

void MatrixPolynomial::run(GpuDevice& device) const {
  with_type(x.type(), [&]<class T>(T) { matrix_polynomial<T>(device, *this); });
}

void MuonUpdate::run(GpuDevice& device) const {
  with_type(direction.type(),
            [&]<class T>(T) { apply_rule(device, operands, MuonRule<T>{matrix<T>(direction)}); });
}

}  // namespace megalith

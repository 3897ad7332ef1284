#include "kernels/lamb.h"

#include "kernels/cuda/totals.h"
#include "kernels/cuda/update_rule.h"

namespace megalith {
namespace {

using namespace gpu;

struct Moments {
  explicit Moments(const LambOperands& operands)
      : first(matrix<float>(operands.first_moment)),
        second(matrix<float>(operands.second_moment)),
        inside(operands.has_epsilon_inside_root ? operands.epsilon : 0),
        outside(operands.epsilon - inside) {}

  /// The direction without its decay.
  __device__ Group quotient(const Group& means, const Group& squares) const {
    return map([&](float m, float v) { return m / (sqrtf(v + inside) + outside); }, means, squares);
  }

  Matrix<float> first;
  Matrix<float> second;
  float inside;
  float outside;
};

struct LambRule {
  Moments moments;
  const double* squared_norms;
  TrustLimits limits;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& /*gradient*/, const Group& decay) const {
    const Group direction =
        moments.quotient(moments.first.load(0, at), moments.second.load(0, at)) + decay * weights;
    return weights - direction * limits.step(scalars, squared_norms);
  }
};

}  // namespace

void LambMoments::run(CudaDevice& device) const {
  const ClippedGradient gradient(operands.update);
  const Moments moments(operands);
  const Average mean(beta1);
  const Average mean_square(beta2);
  const auto master = matrix<float>(operands.update.master);
  const bool decays = operands.update.decayed > 0;
  const auto terms = [=] __device__(int64_t at, double* norms) {
    if (!gradient.is_finite()) return;
    const Group g = gradient.load(at);
    const Group first = mean(moments.first.load(0, at), g);
    const Group second = mean_square(moments.second.load(0, at), g * g);
    moments.first.store(0, at, first);
    moments.second.store(0, at, second);
    const Group weights = master.load(0, at);
    const float decay = decays ? gradient.scalars->weight_decay : 0;
    const Group direction = moments.quotient(first, second) + weights * decay;
    norms[0] += sum(weights * weights);
    norms[1] += sum(direction * direction);
  };
  add_to_totals<2>(device, master.columns, squared_norms.data<double>(), terms);
}

void LambUpdate::run(CudaDevice& device) const {
  apply_rule(device, operands.update,
             LambRule{Moments(operands), squared_norms.data<double>(), limits});
}

}  // namespace megalith

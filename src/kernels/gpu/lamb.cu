#include "kernels/lamb.h"

#include "kernels/gpu/totals.h"
#include "kernels/gpu/update_rule.h"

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

/// Brings the moments up to date, and adds to the squared norms of the weights and the direction.
template <class Source>
struct MomentTerms {
  Source source;
  Moments moments;
  MovingAverage mean;
  MovingAverage mean_square;
  Matrix<float> gradient;
  Matrix<float> master;
  Matrix<float> kept;  // Optional, for the direction.
  bool decays;
  UpdateStep step;

  __device__ void start() { step = once_per_block(source); }

  __device__ void operator()(int64_t at, Accumulator* norms) const {
    if (!step.is_finite) return;
    const Group g = gradient.load(0, at) * step.gradient_factor;
    const Group first = mean(moments.first.load(0, at), g);
    const Group second = mean_square(moments.second.load(0, at), g * g);
    moments.first.store(0, at, first);
    moments.second.store(0, at, second);
    const Group weights = master.load(0, at);
    const float decay = decays ? step.scalars.weight_decay : 0;
    const Group direction = moments.quotient(first, second) + weights * decay;
    if (kept) kept.store(0, at, direction);
    norms[0] += sum(weights * weights);
    norms[1] += sum(direction * direction);
  }
};

/// The step, with the trust ratio in its learning rate.
struct TrustedStep {
  StepSource source;
  const double* squared_norms;
  TrustLimits limits;

  __device__ UpdateStep operator()() const {
    UpdateStep step = source();
    step.scalars.learning_rate = limits.step(step.scalars, squared_norms);
    return step;
  }
};

struct LambRule {
  Moments moments;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& /*gradient*/, const Group& decay) const {
    const Group direction =
        moments.quotient(moments.first.load(0, at), moments.second.load(0, at)) + decay * weights;
    return weights - direction * scalars.learning_rate;
  }
};

}  // namespace

void LambMoments::run(GpuDevice& device) const {
  const UpdateOperands& common = operands.update;
  auto source = for_blocks(device, StepSource(common));
  add_to_totals<2>(device, common.master.columns(), squared_norms.data<double>(),
                   MomentTerms<decltype(source)>{
                       source, Moments(operands), MovingAverage(beta1), MovingAverage(beta2),
                       matrix<float>(common.gradient), matrix<float>(common.master),
                       matrix<float>(direction), common.decayed > 0});
}

void LambUpdate::run(GpuDevice& device) const {
  apply_rule(device, operands.update, LambRule{Moments(operands)},
             TrustedStep{StepSource(operands.update), squared_norms.data<double>(), limits});
}

}  // namespace megalith

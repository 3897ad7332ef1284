#include "kernels/update.h"

#include "kernels/gpu/update_rule.h"

namespace megalith {
namespace {

using namespace gpu;

struct AdamRule {
  Matrix<float> first_moment;
  Matrix<float> second_moment;
  MovingAverage mean;
  MovingAverage mean_square;
  float epsilon;
  bool has_l2_decay;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group decayed_gradient = has_l2_decay ? gradient + decay * weights : gradient;
    const Group first = mean(first_moment.load(0, at), decayed_gradient);
    const Group second =
        mean_square(second_moment.load(0, at), decayed_gradient * decayed_gradient);
    first_moment.store(0, at, first);
    second_moment.store(0, at, second);
    const float lr = scalars.learning_rate;
    const float decay_lr = has_l2_decay ? 0 : lr;
    const auto step = [&](float weight, float own_decay, float m, float v) {
      const float denominator = sqrtf(v * scalars.second_correction) + epsilon;
      return weight * (1 - decay_lr * own_decay) - lr * scalars.first_correction * m / denominator;
    };
    return map(step, weights, decay, first, second);
  }
};

struct SgdRule {
  Matrix<float> velocity;
  float momentum;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group step = velocity.load(0, at) * momentum + gradient + decay * weights;
    velocity.store(0, at, step);
    return weights - step * scalars.learning_rate;
  }
};

struct LionRule {
  Matrix<float> first_moment;
  MovingAverage blend;
  MovingAverage mean;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group moment = first_moment.load(0, at);
    first_moment.store(0, at, mean(moment, gradient));
    const float lr = scalars.learning_rate;
    const auto step = [&](float weight, float own_decay, float direction) {
      return weight * (1 - lr * own_decay) - (direction == 0 ? 0 : copysignf(lr, direction));
    };
    return map(step, weights, decay, blend(moment, gradient));
  }
};

struct AdagradRule {
  Matrix<float> second_moment;
  float epsilon;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group decayed_gradient = gradient + decay * weights;
    const Group squares = second_moment.load(0, at) + decayed_gradient * decayed_gradient;
    second_moment.store(0, at, squares);
    const auto step = [&](float g, float v) { return g / (sqrtf(v) + epsilon); };
    return weights - map(step, decayed_gradient, squares) * scalars.learning_rate;
  }
};

}  // namespace

void AdamUpdate::run(GpuDevice& device) const {
  apply_rule(device, operands,
             AdamRule{matrix<float>(first_moment), matrix<float>(second_moment),
                      MovingAverage(beta1), MovingAverage(beta2), epsilon, has_l2_decay});
}

void SgdUpdate::run(GpuDevice& device) const {
  apply_rule(device, operands, SgdRule{matrix<float>(velocity), momentum});
}

void LionUpdate::run(GpuDevice& device) const {
  apply_rule(device, operands,
             LionRule{matrix<float>(first_moment), MovingAverage(beta1), MovingAverage(beta2)});
}

void AdagradUpdate::run(GpuDevice& device) const {
  apply_rule(device, operands, AdagradRule{matrix<float>(second_moment), epsilon});
}

}  // namespace megalith

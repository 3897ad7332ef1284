#include "kernels/cross_entropy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cross_entropy.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

float largest_of(const Row& logits) {
  Floats largest = splat(logits.get(0));
  for (int64_t i = 0; i < logits.size(); i += kLanes) {
    largest = hn::Max(largest, logits.inside(i, logits.load(i), largest));
  }
  return max_of(largest);
}

/// Writes e^(logit - shift) and returns their sum. Short runs keep the sum's rounding small.
float exponentiate(const Row& logits, float shift, float* powers) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < logits.size(); first += kRun) {
    Floats sum = splat(0);
    for (int64_t i = first; i < std::min(first + kRun, logits.size()); i += kLanes) {
      const Floats power = logits.inside(i, exponential(logits.load(i) - splat(shift)), splat(0));
      store(power, powers + i);
      sum += power;
    }
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

void clear(const Row& row) {
  for (int64_t i = 0; i < row.size(); i += kLanes) row.store(i, splat(0));
}

float score_token(const CrossEntropy& call, int64_t token, float* powers) {
  const int64_t label = *call.labels.data<int64_t>(token);
  if (label < 0) {
    clear(Row(call.logits, token));
    return 0;
  }
  const Row logits(call.logits, token, 0, call.classes);
  const float largest = largest_of(logits);
  const float sum = exponentiate(logits, largest, powers);
  const float loss = std::log(sum) + (largest - logits.get(label));
  if (call.weight) {
    const Floats factor = splat(*call.weight.data<float>() / sum);
    powers[label] -= sum;
    for (int64_t i = 0; i < logits.size(); i += kLanes) logits.store(i, load(powers + i) * factor);
    clear(Row(call.logits, token, call.classes, call.logits.columns() - call.classes));
  }
  return loss;
}

void cross_entropy(CpuDevice& device, const CrossEntropy& call) {
  const int64_t tokens = call.logits.rows();
  const int64_t step = divide_up(2 * kTaskElements, call.classes);
  const auto score = [&](int64_t task, float* powers) HWY_ATTR {
    for (int64_t token = task * step; token < std::min(tokens, (task + 1) * step); ++token) {
      *call.losses.data<float>(token) = score_token(call, token, powers);
    }
  };
  device.run_tasks(divide_up(tokens, step), round_up(call.classes, kLanes), score);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(CrossEntropy, cross_entropy)
}  // namespace megalith
#endif

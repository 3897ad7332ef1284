#include "kernels/kl_divergence.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kl_divergence.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/logits-inl.h"
#include "kernels/cpu/soft_cap-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

/// A token's logits less the largest, over the temperature.
struct ScaledLogits {
  Row row;
  float largest;
  float inverse_temperature;

  HWY_INLINE Floats load(int64_t at) const {
    return (row.load(at) - splat(largest)) * splat(inverse_temperature);
  }

  /// Zeros beyond the row.
  HWY_INLINE Floats power(int64_t at) const {
    return row.inside(at, exponential(load(at)), splat(0));
  }
};

DivergenceSummary summarise_pair(const PairedLogits& logits, int64_t token) {
  if (logits.classes == 0 || *logits.labels.data<int64_t>(token) < 0) return {};
  const auto scaled = [&](const Tensor& all) HWY_ATTR {
    const Row row(all, token, 0, logits.classes);
    return ScaledLogits{row, largest_of(row), 1 / logits.temperature};
  };
  const ScaledLogits t = scaled(logits.teacher);
  const ScaledLogits s = scaled(logits.student);
  constexpr int64_t kRun = 64 * kLanes;  // Short runs keep the sums' rounding small.
  double teacher_sum = 0;
  double student_sum = 0;
  double difference = 0;
  for (int64_t first = 0; first < logits.classes; first += kRun) {
    Floats of_teacher = splat(0);
    Floats of_student = splat(0);
    Floats of_difference = splat(0);
    for (int64_t i = first; i < std::min(first + kRun, logits.classes); i += kLanes) {
      const Floats power = t.power(i);
      of_teacher += power;
      of_student += s.power(i);
      of_difference += power * (t.load(i) - s.load(i));
    }
    teacher_sum += sum_of(of_teacher);
    student_sum += sum_of(of_student);
    difference += sum_of(of_difference);
  }
  return {t.largest, s.largest, static_cast<float>(teacher_sum), static_cast<float>(student_sum),
          static_cast<float>(difference)};
}

void summarise_divergence(CpuDevice& device, const SummariseDivergence& call) {
  for_rows(device, call.logits.student.shape(), [&](int64_t token) HWY_ATTR {
    *call.summary.data<DivergenceSummary>(token) = summarise_pair(call.logits, token);
  });
}

void write_divergence_gradient(const KlDivergence& call, int64_t token,
                               const DivergenceSummary& whole, float token_weight) {
  const PairedLogits& logits = call.logits;
  const float inverse = 1 / logits.temperature;
  const ScaledLogits t{{logits.teacher, token, 0, logits.classes}, whole.teacher_largest, inverse};
  const ScaledLogits s{{logits.student, token, 0, logits.classes}, whole.student_largest, inverse};
  const float weight = *call.weight.data<float>() * token_weight * inverse;
  const Floats on_teacher = splat(weight / whole.teacher_sum);
  const Floats on_student = splat(weight / whole.student_sum);
  for (int64_t i = 0; i < logits.classes; i += kLanes) {
    const Floats gradient = s.power(i) * on_student - t.power(i) * on_teacher;
    t.row.store(i,
                call.cap > 0 ? gradient * soft_cap_derivative(s.row.load(i), call.cap) : gradient);
  }
}

void kl_divergence(CpuDevice& device, const KlDivergence& call) {
  const PairedLogits& logits = call.logits;
  const Shape shape = logits.student.shape();
  for_rows(device, shape, [&](int64_t token) HWY_ATTR {
    const bool counts = *logits.labels.data<int64_t>(token) >= 0;
    const float weight = call.token_weights ? *call.token_weights.data<float>(token) : 1;
    const DivergenceSummary whole = DivergenceSummary::merge(
        call.summaries.data<DivergenceSummary>(token), call.summaries.rows() / shape.rows,
        shape.rows, 1 / logits.temperature);
    *call.losses.data<float>(token) = counts ? weight * whole.divergence() : 0;
    if (!call.weight) return;
    if (counts) write_divergence_gradient(call, token, whole, weight);
    const int64_t written = counts ? logits.classes : 0;
    clear(Row(logits.teacher, token, written, shape.columns - written));
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(SummariseDivergence, summarise_divergence)
MEGALITH_DISPATCH(KlDivergence, kl_divergence)
}  // namespace megalith
#endif

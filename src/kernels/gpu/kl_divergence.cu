#include "kernels/kl_divergence.h"

#include "kernels/gpu/grid.h"
#include "kernels/gpu/reduce.h"
#include "kernels/soft_cap.h"

namespace megalith {
namespace {

using namespace gpu;

// In both kernels a block takes a token.
template <class T>
struct LogitRows {
  Matrix<T> teacher;
  Matrix<T> student;
  int64_t classes;
  const int64_t* labels;
  float inverse_temperature;

  explicit LogitRows(const PairedLogits& logits)
      : teacher(matrix<T>(logits.teacher)),
        student(matrix<T>(logits.student)),
        classes(logits.classes),
        labels(logits.labels.data<int64_t>()),
        inverse_temperature(1 / logits.temperature) {}

  /// Calls `body(column, teacher's logits, student's)` for this thread's share of the groups.
  template <class Body>
  __device__ void walk(int64_t token, int64_t columns, const Body& body) const {
    const int64_t step = int64_t{kGroup} * blockDim.x;
    for (int64_t column = int64_t{kGroup} * thread_in_block(); column < columns; column += step)
      body(column, teacher.load(token, column), student.load(token, column));
  }

  /// Calls `body(teacher's logit, student's)` for this thread's share of the classes.
  template <class Body>
  __device__ void for_classes(int64_t token, const Body& body) const {
    walk(token, classes, [&](int64_t column, const Group& t, const Group& s) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (column + i < classes) body(t[i], s[i]);
      }
    });
  }

  __device__ float scaled(float logit, float largest) const {
    return (logit - largest) * inverse_temperature;
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    summarise_divergence(LogitRows<T> in, DivergenceSummary* summaries) {
  const int64_t token = block_in_grid();
  DivergenceSummary own;
  if (in.labels[token] >= 0) {
    in.for_classes(token, [&](float teacher, float student) {
      own.teacher_largest = fmaxf(own.teacher_largest, teacher);
      own.student_largest = fmaxf(own.student_largest, student);
    });
    own.teacher_largest = reduce_block(own.teacher_largest, Maximum{});
    own.student_largest = reduce_block(own.student_largest, Maximum{});
    in.for_classes(token, [&](float teacher, float student) {
      const float t = in.scaled(teacher, own.teacher_largest);
      const float s = in.scaled(student, own.student_largest);
      own.teacher_sum += fast_exp(t);
      own.student_sum += fast_exp(s);
      own.difference += fast_exp(t) * (t - s);
    });
    own.teacher_sum = reduce_block(own.teacher_sum, Plus{});
    own.student_sum = reduce_block(own.student_sum, Plus{});
    own.difference = reduce_block(own.difference, Plus{});
  }
  if (thread_in_block() == 0) summaries[token] = own;
}

/// As in KlDivergence; the pointers are optional.
struct DivergenceFactors {
  const float* weight;
  const float* token_weights;
  CapFunction cap;
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    kl_divergence(LogitRows<T> in, const DivergenceSummary* summaries, int64_t ranks,
                  DivergenceFactors factors, float* losses) {
  const int64_t token = block_in_grid();
  const bool counts = in.labels[token] >= 0;
  const float token_weight = factors.token_weights != nullptr ? factors.token_weights[token] : 1;
  const DivergenceSummary whole =
      DivergenceSummary::merge(summaries + token, ranks, in.student.rows, in.inverse_temperature);
  if (thread_in_block() == 0) losses[token] = counts ? token_weight * whole.divergence() : 0;
  if (factors.weight == nullptr) return;

  const float weight = *factors.weight * token_weight * in.inverse_temperature;
  const float on_teacher = weight / whole.teacher_sum;
  const float on_student = weight / whole.student_sum;
  const CapFunction cap = factors.cap;
  const auto gradient_of = [&](float teacher, float student) {
    const float gradient = fast_exp(in.scaled(student, whole.student_largest)) * on_student -
                           fast_exp(in.scaled(teacher, whole.teacher_largest)) * on_teacher;
    return cap ? gradient * cap.derivative(student) : gradient;
  };
  in.walk(token, in.student.columns, [&](int64_t column, const Group& t, const Group& s) {
    Group gradient = map(gradient_of, t, s);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (!counts || column + i >= in.classes) gradient[i] = 0;
    }
    in.teacher.store(token, column, gradient);
  });
}

}  // namespace

void SummariseDivergence::run(GpuDevice& device) const {
  with_type(logits.student.type(), [&]<class T>(T) {
    launch_grid<summarise_divergence<T>>(device, {summary.rows()}, LogitRows<T>(logits),
                                         summary.data<DivergenceSummary>());
  });
}

void KlDivergence::run(GpuDevice& device) const {
  with_type(logits.student.type(), [&]<class T>(T) {
    launch_grid<kl_divergence<T>>(
        device, {losses.rows()}, LogitRows<T>(logits), summaries.data<DivergenceSummary>(),
        summaries.rows() / losses.rows(),
        DivergenceFactors{weight.data<float>(), token_weights.data<float>(), CapFunction(cap)},
        losses.data<float>());
  });
}

}  // namespace megalith

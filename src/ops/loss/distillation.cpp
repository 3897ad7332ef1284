#include "ops/loss/distillation.h"

#include "kernels/gemm.h"
#include "kernels/kl_divergence.h"
#include "kernels/soft_cap.h"

namespace megalith {

Tensor divergence_from(Context& context, const TeacherHead& teacher, const Tensor& x,
                       const StudentChunk& student, const Tensor& losses) {
  Device& device = context.device;
  const PairedLogits logits{.teacher = device.empty_like(student.logits),
                            .student = student.logits,
                            .classes = overlap(student.ids, {0, teacher.classes}).count,
                            .labels = student.labels,
                            .temperature = teacher.temperature};
  launch(device, Gemm{.a = x,
                      .b = teacher.weight,
                      .transpose_b = true,
                      .c = {logits.teacher},
                      .bias = teacher.bias});
  if (teacher.cap > 0) launch(device, SoftCap{logits.teacher, teacher.cap});

  Group& ranks = context.mesh.tensor;
  const Tensor all =
      device.empty(DType::kF32, {ranks.size() * x.rows(), SummariseDivergence::kColumns});
  const Tensor own = all.row_range(ranks.rank() * x.rows(), x.rows());
  launch(device, SummariseDivergence{logits, own});
  launch(device, KlDivergence{.logits = logits,
                              .summaries = ranks.all_gather(own, all).wait(),
                              .weight = teacher.term.weight,
                              .losses = losses,
                              .token_weights = student.token_weights,
                              .cap = student.cap});
  return teacher.term.weight ? logits.teacher : Tensor();
}

}  // namespace megalith

#include "ops/loss/distillation.h"

#include "kernels/kl_divergence.h"
#include "ops/loss/logits.h"

namespace megalith {

Tensor divergence_from(Context& context, const TeacherHead& teacher, const Tensor& x,
                       const StudentChunk& student, const Tensor& losses) {
  Device& device = context.device;
  const PairedLogits logits{.teacher = device.empty_like(student.logits),
                            .student = student.logits,
                            .classes = overlap(student.ids, {0, teacher.classes}).count,
                            .labels = student.labels,
                            .temperature = teacher.temperature};
  write_logits(device, x, teacher.weight, teacher.bias, teacher.cap, logits.teacher);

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
  // In training, the kernel has replaced the teacher's logits with the gradient.
  return teacher.term.weight ? logits.teacher : Tensor();
}

}  // namespace megalith

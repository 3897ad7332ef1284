// The same parameter of several experts, seen as one operand. Each expert adds the same parameters
// to the unit, so they lie at one stride there, and each still has its own name and placement.
#pragma once

#include <vector>

#include "kernels/grouped_gemm.h"
#include "params/parameter.h"

namespace megalith {

class ParameterStack {
 public:
  /// In the order in which they were added. They are null if the experts lack the parameter.
  explicit ParameterStack(std::vector<Parameter*> members);

  MatrixStack value() const;

  /// Where the next term of all their gradients goes, which is zero for an idle expert.
  StackDestination gradient() const;

  /// Records that a member got, or may have got, a gradient that is not zero.
  void mark_used(size_t member) const;

 private:
  MatrixStack within(const Tensor& flat) const;

  std::vector<Parameter*> members_;
};

}  // namespace megalith

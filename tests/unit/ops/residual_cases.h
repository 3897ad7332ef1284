// The four ways in which an op can end a residual branch.
#pragma once

#include "harness.h"
#include "ops/core/dropout.h"

namespace megalith {

struct ResidualCase {
  bool adds = false;
  bool drops = false;

  Residual of(OpRun& run) const {
    return {adds ? run.stream("residual") : Value(), drops ? run.dropout_mask() : DropoutMask()};
  }

  HostMatrix applied_to(HostMatrix branch) const {
    const Op drop = [](OpRun& run) -> Values {
      return {dropout(run.context, run.stream("x"), run.dropout_mask())};
    };
    if (drops) branch = run_op(drop, {.replaced = {{"x", branch}}}).out();
    return adds ? random_matrix("residual", branch.shape) + branch : branch;
  }
};

inline void for_each_residual(const std::function<void(const ResidualCase&)>& body) {
  for (const bool adds : {false, true}) {
    for (const bool drops : {false, true}) {
      SCOPED_TRACE(testing::Message() << "residual " << adds << ", dropout " << drops);
      body({adds, drops});
    }
  }
}

}  // namespace megalith

#include "kernels/delta_rule.h"

#include "kernels/delta_chunks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_rule.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

using delta_chunks::View;

static_assert(delta_chunks::Scratch::kAlignment % kPanel == 0);

/// The team of kernels/delta_chunks.h.
struct OneThread {
  using Operand = Tensor;

  template <class Body>
  static void for_each(int count, const Body& body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Body>
  static void for_each(const View& x, const Body& body) {
    for (int i = 0; i < x.rows; ++i) {
      for (int j = 0; j < x.columns; ++j) body(i, j);
    }
  }

  static void multiply(const View& out, const View& a, const View& b,
                       Write write = Write::kOverwrite) {
    for (int64_t j = 0; j < out.columns; j += kPanel) {
      const PanelGemm gemm{.depth = a.columns,
                           .a = a.data,
                           .a_row = a.row_step,
                           .a_step = a.column_step,
                           .b = b.data + j,
                           .b_stride = b.row_step,
                           .out = out.data + j,
                           .out_stride = out.row_step,
                           .start = write == Write::kAdd ? out.data + j : nullptr,
                           .start_stride = out.row_step};
      multiply_panel<(kHas32Registers ? 8 : 6)>(gemm, 0, out.rows);
    }
  }

  static void transpose(const View& out, const View& x) {
    for (int i = 0; i < x.rows; i += 4) {
      const float* four[4];
      for (int r = 0; r < 4; ++r) four[r] = &x(std::min(i + r, x.rows - 1));
      transpose_four_rows(four, x.columns, &out(0, i), out.row_step);
    }
  }

  static void dot_rows(float* out, const View& a, const View& b, Write write = Write::kOverwrite) {
    for (int i = 0; i < a.rows; ++i) {
      const float sum = dot(Row(&a(i), a.columns), Row(&b(i), a.columns));
      out[i] = write == Write::kAdd ? out[i] + sum : sum;
    }
  }

  static void load(const View& x, const Tensor& from, int64_t row, int64_t column) {
    for (int i = 0; i < x.rows; ++i)
      Row(from, row + i, column, x.columns).widen_to(&x(i), round_up(x.columns, kLanes));
  }

  static void store(const View& x, const Tensor& to, int64_t row, int64_t column,
                    Write write = Write::kOverwrite) {
    for (int i = 0; i < x.rows; ++i) {
      const Row out(to, row + i, column, x.columns);
      for (int j = 0; j < x.columns; j += kLanes) out.store(j, hn::LoadU(kFloats, &x(i, j)), write);
    }
  }
};

void delta_rule(CpuDevice& device, const DeltaRule& pass) {
  const delta_chunks::Call<Tensor> call(pass);
  device.run_tasks(call.segments * call.heads.values, delta_chunks::scratch_floats(call.heads),
                   [&](int64_t task, float* scratch)
                       HWY_ATTR { delta_chunks::forward<OneThread>(call, task, scratch); });
}

void delta_rule_backward(CpuDevice& device, const DeltaRuleBackward& pass) {
  const delta_chunks::Call<Tensor> call(pass);
  device.run_tasks(call.segments * call.heads.keys, delta_chunks::scratch_floats(call.heads),
                   [&](int64_t task, float* scratch)
                       HWY_ATTR { delta_chunks::backward<OneThread>(call, task, scratch); });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(DeltaRule, delta_rule)
MEGALITH_DISPATCH(DeltaRuleBackward, delta_rule_backward)
}  // namespace megalith
#endif

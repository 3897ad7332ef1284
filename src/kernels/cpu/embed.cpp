#include "kernels/embed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/embed.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void embed(CpuDevice& device, const Embed& call) {
  for_rows(device, call.out.shape(), [&](int64_t token) HWY_ATTR {
    const Row out(call.out, token);
    const int64_t row = *call.ids.data<int64_t>(token) - call.first_id;
    const Row token_row = row >= 0 && row < call.table.rows() ? Row(call.table, row) : Row();
    const Row position_row = call.position_table
                                 ? Row(call.position_table, *call.positions.data<int64_t>(token))
                                 : Row();
    for (int64_t i = 0; i < out.size(); i += kLanes) {
      const Floats value = token_row ? token_row.load(i) : splat(0);
      out.store(i, position_row ? value + position_row.load(i) : value);
    }
  });
}

// Each thread owns some of the table's rows, and adds to them in the order of the tokens.
void embed_backward(CpuDevice& device, const EmbedBackward& call) {
  const int64_t owners = device.threads();
  device.run_tasks(owners, 0, [&](int64_t owner, float*) HWY_ATTR {
    for (int64_t token = 0; token < call.ids.rows(); ++token) {
      const int64_t row = *call.ids.data<int64_t>(token) - call.first_id;
      if (row < 0 || row >= call.table_gradient.rows() || row % owners != owner) continue;
      const Row from(call.out_gradient, token);
      const Row to(call.table_gradient, row);
      for (int64_t i = 0; i < to.size(); i += kLanes) to.store(i, from.load(i), Write::kAdd);
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Embed, embed)
MEGALITH_DISPATCH(EmbedBackward, embed_backward)
}  // namespace megalith
#endif

#include "kernels/attention_sinks.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_sinks.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void add_sinks(CpuDevice& device, const AddSinks& call) {
  const Row sinks(call.sinks, 0);
  const int64_t size = call.out.columns() / sinks.size();
  for_rows(device, call.out.shape(), [&](int64_t query) HWY_ATTR {
    for (int64_t head = 0; head < sinks.size(); ++head) {
      const float sink = sinks.get(head);
      const float lse = *call.plain_lse.data<float>(query, head);
      *call.lse.data<float>(query, head) =
          std::max(lse, sink) + std::log1p(std::exp(-std::abs(lse - sink)));
      const Floats share = splat(1 / (1 + std::exp(sink - lse)));
      const Row from(call.plain_out, query, head * size, size);
      const Row to(call.out, query, head * size, size);
      for (int64_t i = 0; i < size; i += kLanes) to.store(i, from.load(i) * share);
    }
  });
}

void add_sinks_backward(CpuDevice& device, const AddSinksBackward& call) {
  const Row sinks(call.sinks, 0);
  const int64_t size = call.out.columns() / sinks.size();
  for_rows(device, call.out.shape(), [&](int64_t query) HWY_ATTR {
    for (int64_t head = 0; head < sinks.size(); ++head) {
      const Row out(call.out, query, head * size, size);
      const Row gradient(call.out_gradient, query, head * size, size);
      *call.terms.data<float>(query, head) =
          -std::exp(sinks.get(head) - *call.lse.data<float>(query, head)) * dot(out, gradient);
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(AddSinks, add_sinks)
MEGALITH_DISPATCH(AddSinksBackward, add_sinks_backward)
}  // namespace megalith
#endif

#include "ops/parallel/tensor_parallel.h"

namespace megalith {

Pending gather_tokens(Context& context, const Tensor& stream) {
  if (!context.sequence_parallel) return {{.to = stream}, nullptr};
  Group& ranks = context.mesh.tensor;
  return ranks.all_gather(stream, context.device.empty(stream.type(), {stream.rows() * ranks.size(),
                                                                       stream.columns()}));
}

Pending reduce_tokens(Context& context, const Tensor& partial) {
  Group& ranks = context.mesh.tensor;
  if (!context.sequence_parallel) return ranks.all_reduce(partial);
  return ranks.reduce_scatter(
      partial,
      context.device.empty(partial.type(), {partial.rows() / ranks.size(), partial.columns()}));
}

Value enter_tensor_parallel(Context& context, const Value& x) {
  Value out{gather_tokens(context, x.tensor).wait()};
  context.tape.record(out, [&context, slot = x.slot](Tensor partial) {
    partial = own(context.device, std::move(partial));
    slot->give(context.device, reduce_tokens(context, partial).wait());
  });
  return out;
}

}  // namespace megalith

#include "ops/tensor_axis.h"

namespace megalith {

Pending gather_tokens(Context& context, const Tensor& stream) {
  if (!context.shards_tokens) return {{.to = stream}, nullptr};
  Group& ranks = context.mesh.tensor;
  return ranks.all_gather(stream, context.device.empty(stream.type(), {stream.rows() * ranks.size(),
                                                                       stream.columns()}));
}

Pending sum_into_stream(Context& context, const Tensor& terms) {
  Group& ranks = context.mesh.tensor;
  if (!context.shards_tokens) return ranks.all_reduce(terms);
  return ranks.reduce_scatter(
      terms, context.device.empty(terms.type(), {terms.rows() / ranks.size(), terms.columns()}));
}

}  // namespace megalith

// GPT-NeoX, whose attention and MLP read the same stream side by side:
//
//   x + attention(norm(x)) + mlp(norm(x))
//
// Its parameters have the names of those in models/gpt.cpp.
#include <fmt/format.h>

#include <cmath>

#include "models/families.h"

namespace megalith {
namespace {

Layer parallel_block(const Parts& parts, int64_t index, const Tensor& angles) {
  const ModelSettings& settings = parts.settings;
  const int64_t hidden = settings.hidden;
  const LinearStyle style = parts.style();
  const Builder add = parts.new_unit(fmt::format("layers.{}.", index));

  const Normalization attention_norm = parts.norm(add, "attention_norm");
  const Linear to_qkv =
      add.to_heads("attention.qkv", hidden, settings.heads, Projection::kFused, style);
  const Linear output = add.from_heads("attention.output", hidden, settings.heads, style);
  const Normalization mlp_norm = parts.norm(add, "mlp_norm");
  const Mlp feed_forward = add.mlp(hidden, settings.mlp_width, settings.activation, style);

  const DropoutSite after_attention = add.dropout("attention", settings.hidden_dropout);
  const DropoutSite after_mlp = add.dropout("mlp", settings.hidden_dropout);
  const HeadShare share(settings.heads, parts.setup.tensor);
  const AttentionSite site{.heads = share.heads,
                           .first_head = share.first_query,
                           .dropout = add.dropout("attention.scores", settings.attention_dropout),
                           .layer = index,
                           .sight = {.window = settings.window},
                           .scale = static_cast<float>(1 / std::sqrt(settings.heads.size))};

  const auto forward = [=](Context& context, const Batch& batch, const Values& in) -> Values {
    const Value& x = in[0];
    Value qkv = linear(context, norm(context, x, attention_norm), to_qkv);
    if (angles) qkv = rotary(context, batch, std::move(qkv), site.heads, angles);
    const Value mixed = attention(context, batch, qkv, {}, site);
    const Value sum = linear(context, mixed, output, {x, after_attention.mask(context, batch)});
    return {mlp(context, norm(context, x, mlp_norm), feed_forward,
                {sum, after_mlp.mask(context, batch)})};
  };
  return {
      .forward = forward, .units = {add.unit()}, .is_block = true, .inputs = {{.columns = hidden}}};
}

}  // namespace

void build_neox(const Parts& parts) {
  const Tensor angles = parts.angles();
  build_decoder(parts, [&] {
    for (int64_t i = 0; i < parts.settings.layers; ++i)
      parts.model.layers.push_back(parallel_block(parts, i, angles));
  });
}

}  // namespace megalith

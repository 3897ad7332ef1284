// The decoder of GPT-2, Llama and their relatives.
//
//   embedding.words, embedding.positions
//   layers.<i>.*                            as in block.h
//   final_norm.{gain,bias}
//   head.weight                             unless it is tied to embedding.words
#include "models/block.h"
#include "models/families.h"
#include "ops/lm_head.h"

namespace megalith {

void build_decoder(const Parts& parts, const std::function<void()>& add_layers) {
  Parameter* words = parts.words();
  const Input input = parts.input(parts.new_unit("embedding."), words);
  parts.begin([input](Context& context, const Batch& batch, const Values& /*none*/) -> Values {
    return {input(context, batch)};
  });

  add_layers();

  const Builder add = parts.new_unit("");
  const OptionalNorm final_norm = parts.final_norm(add);
  const Linear head = parts.head(add, words, false);
  const auto output = [final_norm, head](Context& context, const Batch& batch, const Values& in) {
    return predict_next(context, batch, final_norm(context, in[0]), head);
  };
  parts.end(output, add);
}

void build_gpt(const Parts& parts) {
  build_decoder(parts, [&] { add_blocks(parts, {.window = parts.settings.window}); });
}

}  // namespace megalith

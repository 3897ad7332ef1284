// The two ends of a decoder-only language model, around a model's own blocks.
//
//   embedding.words, embedding.positions, embedding.norm.{gain,bias}
//   layers.<i>.*
//   final_norm.{gain,bias}
//   head.weight                            unless it is tied to embedding.words
#pragma once

#include "models/model_config.h"

namespace megalith {

/// `make_block(scope, index)` gives a module from the residual stream to the residual stream.
template <class MakeBlock>
void build_decoder(nn::ModelBuilder& model, const ModelConfig& config,
                   const MakeBlock& make_block) {
  Parameter* token_table =
      nn::word_embeddings(model.scope(), config.vocabulary, config.hidden, config.init_std);
  const nn::Embedding embedding(model.scope() / "embedding", config, config.vocabulary, token_table,
                                {.has_norm = config.has_embedding_norm,
                                 .scale = config.scales_embeddings ? std::sqrt(config.hidden) : 1});
  model.add_layer([=](Context& context, const Batch& batch, const Values& /*none*/) -> Values {
    return {embedding(context, batch)};
  });

  for (int64_t i = 0; i < config.layers; ++i)
    model.add_block(make_block(model.scope() / "layers" / i, i), config.hidden);

  const nn::Norm final_norm(model.scope() / "final_norm", config);
  const nn::Head head(model.scope() / "head", config, config.vocabulary, token_table);
  model.add_layer([=](Context& context, const Batch& batch, const Values& in) {
    return head.predict_next(context, batch, final_norm(context, in[0]));
  });
}

}  // namespace megalith

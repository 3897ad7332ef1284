// The two ends of a decoder-only language model, around a model's own blocks.
//
//   embedding.words, embedding.positions, embedding.norm.{gain,bias}
//   layers.<i>.*
//   final_norm.{gain,bias}
//   head.weight                            unless it is tied to embedding.words
//   mtp.<k>.*                              in training: a projection, a block and final_norm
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

  // Each layer of multi-token prediction has a block like the last, and uses the head again.
  const nn::Scope root = model.scope();
  const int64_t mtp_layers = root.setup().purpose == Purpose::kTraining ? config.mtp.layers : 0;
  nn::Norm final_norm(root / "final_norm", config);
  nn::Head head((mtp_layers > 0 ? root.in_new_unit() : root) / "head", config, config.vocabulary,
                token_table);
  for (int64_t k = 0; k < mtp_layers; ++k) {
    model.add_mtp_layer();
    model.add_loss(config.mtp.loss());
    const nn::Scope scope = root / "mtp" / k;
    const nn::Embedding next = embedding.shared_with(scope / "embedding");
    const nn::MtpProjection projection(scope, config);
    model.add_layer([=](Context& context, const Batch& batch, const Values& in) -> Values {
      const Value state = final_norm(context, in[0]);
      head.predict_next(context, batch.shifted_by(k), state);
      return {projection(context, next(context, batch.shifted_by(k + 1)), state)};
    });
    model.add_block(make_block(scope, config.layers - 1), config.hidden);
    final_norm = nn::Norm(scope / "final_norm", config);
    head = head.shared_with(scope, nn::kMtpLoss);
  }
  model.add_layer([=](Context& context, const Batch& batch, const Values& in) {
    return head.predict_next(context, batch.shifted_by(mtp_layers), final_norm(context, in[0]));
  });
}

}  // namespace megalith

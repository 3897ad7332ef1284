// The pre-norm decoder of GPT-2 and Llama.
//
// Its parameters, with matrices [outputs, inputs], vectors [1, size], and each bias optional:
//   embedding.words, embedding.positions
//   layers.<i>.attention_norm.{gain,bias}
//   layers.<i>.attention.qkv.{weight,bias}     all the query rows, then the keys', then the values'
//   layers.<i>.attention.output.{weight,bias}
//   layers.<i>.mlp_norm.{gain,bias}
//   layers.<i>.mlp.up.{weight,bias}            with SwiGLU, the gate's rows and then the others
//   layers.<i>.mlp.down.{weight,bias}
//   final_norm.{gain,bias}
//   head.weight                                unless it is tied to embedding.words
#pragma once

#include "models/builder.h"
#include "models/model.h"
#include "models/model_settings.h"

namespace megalith {

Model make_decoder(Device& device, const ModelSettings& settings, const ModelSetup& setup);

}  // namespace megalith

// The transformer block of every family: self-attention, then in a decoder attention to the
// encoder, then an MLP.
//
// Its parameters, with matrices [outputs, inputs], vectors [1, size], and each bias optional:
//   attention_norm.{gain,bias}
//   attention.qkv.{weight,bias}               all the query rows, then the keys', then the values'
//   attention.{query,key}_norm.{gain,bias}    Qwen3's
//   attention.output.{weight,bias}
//   cross_attention_norm.{gain,bias}
//   cross_attention.query.{weight,bias}
//   cross_attention.key_value.{weight,bias}   all the key rows, then the values'
//   cross_attention.output.{weight,bias}
//   mlp_norm.{gain,bias}
//   mlp.up.{weight,bias}                      with a gate, its rows and then the others
//   mlp.down.{weight,bias}
#pragma once

#include <optional>

#include "models/feed_forward.h"
#include "models/parts.h"

namespace megalith {

/// What the blocks of one stack share.
struct Stack {
  std::string prefix;  ///< Of their names, before "layers.<i>.".
  AttentionMask sight;
  bool reads_encoder = false;
  Tensor angles;  ///< None without rotary positions.
};

/// The norm and the dropout around a branch of the residual stream.
struct Sublayer {
  enum class Order { kNormFirst, kNormFirstAndKept, kNormLast };

  Order order = Order::kNormFirst;
  Normalization normalization;
  DropoutSite dropout;
  bool starts_with_linear = true;  ///< And nothing else in the branch reads its input.
};

struct SelfAttention {
  Sublayer around;
  Linear qkv;
  std::optional<Normalization> query_norm;
  std::optional<Normalization> key_norm;
  Tensor angles;
  AttentionSite core;
  Linear output;
};

struct CrossAttention {
  Sublayer around;
  Linear query;
  Linear key_value;
  AttentionSite core;
  Linear output;
};

class Block {
 public:
  Block(const Parts& parts, const Stack& stack, int64_t index);

  /// `bias` is the stack's relative bias, and `memory` the encoder's output, where there are any.
  Value operator()(Context& context, const Batch& batch, const Value& x, const Value& bias = {},
                   const Value& memory = {}) const;

  /// The first holds the norms.
  const std::vector<Unit*>& units() const { return feed_forward_.units; }

 private:
  SelfAttention self_;
  std::optional<CrossAttention> cross_;
  Sublayer around_mlp_;
  FeedForward feed_forward_;
};

/// Adds the blocks of a model that has one stack and nothing but its stream between them.
void add_blocks(const Parts& parts, AttentionMask sight);

}  // namespace megalith

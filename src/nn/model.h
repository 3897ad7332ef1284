// A model is an ordered list of layers, with a list of values between each and the next. Pipeline
// stages, recomputation, prefetching and the order of reductions all work on that list.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "nn/flops.h"
#include "ops/batch.h"
#include "ops/core/lora.h"
#include "tape/context.h"

namespace megalith {

/// A value that one layer hands to the next, as a pipeline stage must know it to receive it.
struct LayerInput {
  enum class Kind {
    kStream,        ///< The residual stream of the batch's tokens.
    kSourceStream,  ///< The residual stream of the encoder's tokens.
    kTable,         ///< fp32, with `rows` of its own.
  };

  Kind kind = Kind::kStream;
  int64_t columns = 0;
  int64_t rows = 0;
};

struct Layer {
  using Forward = std::function<Values(Context&, const Batch&, const Values&)>;

  /// The last layer adds to the context's losses, or returns the logits that generation needs.
  Forward forward;
  std::vector<Unit*> units;  ///< The units whose parameters it uses.
  bool is_block = false;     ///< One of the repeated layers between the embedding and the head.
  std::vector<LayerInput> inputs;  ///< Of a block. Each must get a gradient.
};

inline constexpr const char* kLmLoss = "lm";

/// One term of the training loss. The logs, the metrics file and the report show it as
/// `<name>_loss`: its weight times its mean over the global batch.
struct LossSpec {
  enum class MeanOver { kTargets, kSamples };

  std::string name;
  MeanOver mean_over = MeanOver::kTargets;
  double weight = 1;
};

/// A router's bias, which every update moves by `rate`: up for the experts with less than the mean
/// load of the global batch, and down for those with more.
struct ExpertBias {
  const Parameter* state = nullptr;
  int64_t router = 0;  ///< Among the model's expert counts.
  double rate = 0;
};

/// The outputs of a linear layer to which a part of each head's attention logits is proportional.
struct HeadOutputs {
  enum class Kind {
    kQueries,
    kKeys,
    kQueriesOfSharedKey,  ///< Their key serves all heads, so that it cannot be scaled for one.
  };

  Kind kind = Kind::kQueries;
  const Parameter* weight = nullptr;
  const Parameter* bias = nullptr;  ///< Optional.
  Extent first_head;                ///< Among the outputs of all ranks.
  int64_t stride = 0;               ///< From one head to the next.
};

/// What QK-clip needs to know of an attention layer.
struct AttentionLogits {
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  std::vector<HeadOutputs> sources;  ///< Empty if a QK norm would undo their scaling.
};

/// A weight that has LoRA adapters.
struct AdaptedWeight {
  const Parameter* weight = nullptr;
  std::shared_ptr<const LoraWeights> lora;
};

/// Every rank declares the whole model, with its own part of each parameter and no memory for any.
struct Model {
  std::deque<Unit> units;
  std::vector<Layer> layers;
  std::vector<LossSpec> losses;  ///< kLmLoss, and then those of the layers from last to first.
  std::vector<int64_t> expert_counts;  ///< Of each layer that has experts.
  std::vector<ExpertBias> expert_biases;
  int64_t parameters_elsewhere = 0;  ///< In the experts of other ranks, which are not declared.
  std::vector<AttentionLogits> attention_logits;
  std::vector<AdaptedWeight> adapted_weights;
  FlopCounter flops;
  int64_t mtp_layers = 0;      ///< Of multi-token prediction. Each needs one of Batch::shifted.
  int64_t mtp_parameters = 0;  ///< In those layers, which only training uses.

  /// On all ranks together, without padding or state, and tied parameters once. As in published
  /// counts, those of multi-token prediction are left out.
  int64_t parameter_count() const;

  /// The parameters of LoRA's adapters, on all ranks together.
  int64_t lora_parameter_count() const;
};

}  // namespace megalith

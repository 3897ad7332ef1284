// The two ends of a language model: the embedding, from token ids to the residual stream, and the
// head, from there to logits. Both are split by vocabulary over the tensor-parallel ranks.
#pragma once

#include <optional>
#include <utility>

#include "nn/norm.h"
#include "ops/core/elementwise.h"
#include "ops/core/embedding.h"
#include "ops/loss/cross_entropy.h"
#include "ops/loss/logits.h"
#include "ops/loss/select.h"
#include "ops/loss/target_scores.h"

namespace megalith::nn {

struct VocabularySettings {
  int64_t size = 0;                   ///< Without padding.
  int64_t multiple = 128;             ///< Each rank's rows are padded to this.
  bool is_tied = true;                ///< Whether the head is the word embedding.
  std::optional<int64_t> padding_id;  ///< As in EmbeddingTables.
  std::optional<double> logit_cap;    ///< Soft-capping: a logit x becomes cap * tanh(x / cap).
  double z_loss_weight = 0;           ///< Of the mean squared log-sum-exp of the logits.

  Placement rows(const Scope& scope, int64_t columns) const {
    return scope.split_rows({size, columns}, multiple);
  }
};

/// `embedding.words`, in a unit of its own, which a tied head shares.
inline Parameter* word_embeddings(const Scope& root, const VocabularySettings& vocabulary,
                                  int64_t hidden, double init_std) {
  return (root / "embedding").in_new_unit().table("words", vocabulary.rows(root, hidden), init_std);
}

/// Parameters, as far as the model has them: `positions`, `types` and `norm.{gain,bias}`.
class Embedding {
 public:
  struct Extras {
    int64_t first_position = 0;  ///< As in EmbeddingTables.
    int64_t token_types = 0;
    bool has_norm = false;
    bool skips_padding = false;  ///< As in EmbeddingTables.
    double scale = 1;            ///< A factor on the embeddings.
  };

  Embedding(const Scope& scope, const StackSettings& stack, const VocabularySettings& vocabulary,
            Parameter* token_table, const Extras& extras)
      : tables_{.token_table = token_table,
                .first_position = extras.first_position,
                .padding_id = vocabulary.padding_id,
                .skips_padding = extras.skips_padding},
        scale_(static_cast<float>(extras.scale * stack.mup.embedding_multiplier)),
        dropout_((scope / "output").dropout(stack.hidden_dropout)) {
    const auto table = [&](std::string_view name, int64_t rows) {
      return scope.table(name, scope.replicated({rows, stack.hidden}), stack.init_std);
    };
    if (stack.positions == Positions::kLearned)
      tables_.positions = table("positions", extras.first_position + stack.max_positions);
    if (extras.token_types > 0) tables_.types = table("types", extras.token_types);
    if (extras.has_norm) norm_ = Norm(scope / "norm", stack);
  }

  /// The same parameters for a second stack, with dropout masks of its own.
  Embedding shared_with(const Scope& scope) const {
    Embedding other = *this;
    other.dropout_ = (scope / "output").dropout(dropout_.probability);
    return other;
  }

  Value operator()(Context& context, const Batch& batch) const {
    Value x = embed(context, batch, tables_);
    if (scale_ != 1) x = scale(context, x, rounded_scale(x.tensor.type()));
    x = norm_(context, x);
    return dropout(context, x, dropout_.mask(context, batch));
  }

 private:
  /// Gemma was trained with the factor in the type of its weights.
  float rounded_scale(DType type) const {
    if (type == DType::kBF16) return from_bf16(to_bf16(scale_));
    return type == DType::kF16 ? from_f16(to_f16(scale_)) : scale_;
  }

  EmbeddingTables tables_;
  float scale_;
  Norm norm_;
  DropoutSite dropout_;
};

inline constexpr const char* kZLoss = "z";

/// The output projection and its loss. Parameters: `weight` unless it is tied, and optionally
/// `bias`.
class Head {
 public:
  Head(const Scope& scope, const StackSettings& stack, const VocabularySettings& vocabulary,
       Parameter* token_table, bool has_bias = false)
      : weights_{vocabulary.is_tied
                     ? scope.builder().share(token_table)
                     : scope.table("weight", vocabulary.rows(scope, stack.hidden), stack.init_std)},
        logit_factor_(static_cast<float>(stack.mup.logit_factor(stack.hidden))),
        cap_(static_cast<float>(vocabulary.logit_cap.value_or(0))) {
    if (has_bias) weights_.bias = scope.vector("bias", vocabulary.rows(scope, 1).transposed(), 0);
    scope.over(Rows::kTargets)
        .counted_as(GemmKind::kHead)
        .count_gemm({vocabulary.size, stack.hidden}, weights_.weight);
    scope.builder().add_loss({kLmLoss});
    if (vocabulary.z_loss_weight > 0)
      scope.builder().add_loss({.name = kZLoss, .weight = vocabulary.z_loss_weight});
  }

  /// The same parameters for a later layer, which adds to another loss.
  Head shared_with(const Scope& scope, const char* loss) const {
    scope.builder().share(weights_.weight);
    scope.over(Rows::kTargets)
        .counted_as(GemmKind::kHead)
        .count_gemm(weights_.weight->spec().placement.global, weights_.weight);
    Head other = *this;
    other.loss_ = loss;
    return other;
  }

  /// Adds to the loss or the scores. When generating, it returns the logits of every row instead,
  /// and a teacher leaves its logits to the student's head.
  Values operator()(Context& context, Value x, const Targets& targets) const {
    if (logit_factor_ != 1) x = scale(context, x, logit_factor_);
    if (context.scores != nullptr) {
      if (loss_ == kLmLoss)
        score_targets(context, x.tensor, weights_, cap_, targets.labels, *context.scores);
      return {};
    }
    if (context.is_generating()) return {vocabulary_logits(context, x.tensor, weights_, cap_)};
    if (TeacherHead* head = context.as_teacher) {
      head->x = x.tensor;
      head->weight = weights_.weight->value();
      head->bias = value_of(weights_.bias);
      head->cap = cap_;
      return {};
    }
    linear_cross_entropy(context, x, weights_, targets, context.loss(loss_),
                         loss_ == kLmLoss
                             ? LogitOptions{cap_, context.loss(kZLoss), context.teacher}
                             : LogitOptions{cap_});
    return {};
  }

  /// The same for a decoder. It generates from the last token of each sequence alone, and skips the
  /// tokens without a target if there are many.
  Values predict_next(Context& context, const Batch& batch, Value x) const {
    if (context.is_generating() && context.scores == nullptr)
      x = select_last_tokens(context, batch, x);
    if (context.is_generating() || !has_sparse_targets(batch))
      return (*this)(context, std::move(x), {batch.labels});
    const auto [rows, labels] = select_targets(context, batch, std::exchange(x, {}));
    return (*this)(context, rows, {.labels = labels, .selected_from = batch.labels.rows()});
  }

 private:
  LinearWeights weights_;
  float logit_factor_;
  float cap_;
  std::string_view loss_ = kLmLoss;
};

}  // namespace megalith::nn

// Decides which experts each token goes to, and how much each of their results counts.
//
// Capacity and the balance loss are those of the whole micro-batch, however its tokens are shared
// out, so that the decisions do not depend on the layout. Recomputation repeats them.
#pragma once

#include <optional>

#include "kernels/route.h"
#include "ops/batch.h"
#include "ops/core/linear.h"

namespace megalith {

/// An expert takes its even share of a micro-batch's choices times a factor, or `minimum` if more.
struct ExpertCapacity {
  double training = 1;
  double evaluation = 1;
  int64_t minimum = 0;
};

inline constexpr const char* kBalanceLoss = "moe";
inline constexpr const char* kRouterZLoss = "moe_z";

/// The auxiliary load-balancing loss experts · Σ (an expert's mean probability) · (its share of the
/// choices), which is 1 when all experts are alike. Only the probabilities carry its gradient. It
/// counts the choices that would be made without a bias or groups.
struct ExpertBalance {
  double weight = 0;
  int64_t choices = 1;        ///< How many of each token's choices count, before dropping.
  int64_t first_load = 0;     ///< Where this router's experts are among the context's loads.
  bool is_by_sample = false;  ///< Whether each sample has a loss of its own.
};

struct RouterWeights {
  LinearWeights logits;  ///< Whole on every rank, each of which gets a part of the gradient.
  int64_t top_k = 1;
  RouterChoice rule;
  Parameter* expert_bias = nullptr;  ///< State, which shifts the choices but not the gates.
  bool normalises = false;           ///< Whether the gates of a token are divided by their sum.
  float scale = 1;                   ///< Of the gates, after that.
  bool draws_second = false;         ///< Whether the second choice is made with noise.
  RandomStream stream;               ///< For that, and for choosing the tokens to drop.
  std::optional<ExpertCapacity> capacity;
  std::optional<ExpertBalance> balance;
  bool has_z_loss = false;
};

struct Routing {
  int64_t experts = 0;
  Tensor choices;  ///< As in kernels/route.h, for the rows of x.
  Value gates;     ///< fp32
  std::optional<int64_t> capacity;
};

/// `x` has all of this Ulysses rank's tokens, even under sequence parallelism. The losses and the
/// loads are added to the context. When generating, there is no noise and no token is dropped.
Routing route(Context& context, const Batch& batch, const Value& x, const RouterWeights& router);

}  // namespace megalith

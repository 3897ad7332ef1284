#include "models/feed_forward.h"

#include <fmt/format.h>

#include <cmath>

#include "base/hash.h"
#include "ops/mixture.h"

namespace megalith {
namespace {

Mlp add_mlp(const Builder& add, const ModelSettings& settings, const LinearStyle& style) {
  return add.mlp(settings.hidden, settings.mlp_width, settings.activation, style);
}

/// The weights start with the deviation of PyTorch's uniform ones.
Linear add_logits(const Builder& add, const std::string& name, Shape shape, bool has_bias) {
  return {add.table(name + ".weight", add.summed(shape), 1 / std::sqrt(3 * shape.columns)),
          has_bias ? add.vector(name + ".bias", add.summed({1, shape.rows}), 0) : nullptr};
}

Router add_router(const Builder& add, const ModelSettings& settings, int64_t block) {
  const ExpertSettings& experts = settings.experts;
  Router router{
      .logits = add_logits(add, "router", {experts.count_in(block), settings.hidden}, false),
      .top_k = experts.top_k,
      .normalises = experts.is_dropless || experts.top_k > 1,
      .draws_second = !experts.is_dropless && experts.top_k > 1 && experts.draws_second,
      .stream = random_stream(add.setup().seed, add.prefix() + "router"),
      .balance = ExpertBalance{experts.balance_weight, experts.is_dropless ? experts.top_k : 1,
                               experts.count_before(block)}};
  if (experts.has_capacity()) {
    router.capacity = {experts.training_capacity, experts.evaluation_capacity,
                       experts.least_capacity};
  }
  return router;
}

FeedForward make_mixture(const Builder& add, Model& model, const ModelSettings& settings,
                         int64_t block, const LinearStyle& style) {
  Mixture weights{.router = add_router(add, settings, block),
                  .has_equal_batches = settings.family == Family::kGpt};
  if (settings.experts.is_residual) {
    weights.blend = {add_logits(add, "mixer", {2, settings.hidden}, true),
                     add_mlp(add, settings, style)};
  }
  Unit& here = model.units.emplace_back();
  here.holds_experts = true;
  // Other ranks' experts count among the model's parameters, but no layer here uses their unit.
  Unit& elsewhere = model.units.emplace_back();
  const int64_t count = settings.experts.count_in(block);
  const Extent own = add.setup().experts.of(count);
  for (int64_t expert = 0; expert < count; ++expert) {
    const bool is_here = expert >= own.first && expert < own.end();
    const Builder part(is_here ? here : elsewhere,
                       fmt::format("{}experts.{}.", add.prefix(), expert), add.setup());
    const Mlp one = add_mlp(part, settings, style);
    if (is_here) weights.experts.push_back(one);
  }
  return {
      [weights](Context& context, const Batch& batch, const Value& x, const Residual& residual) {
        return mixture(context, batch, x, weights, residual);
      },
      {add.unit(), &here}};
}

}  // namespace

FeedForward make_feed_forward(const Builder& add, Model& model, const ModelSettings& settings,
                              int64_t block, const LinearStyle& style) {
  if (settings.experts.count_in(block) > 1) return make_mixture(add, model, settings, block, style);
  const Mlp weights = add_mlp(add, settings, style);
  return {[weights](Context& context, const Batch&, const Value& x, const Residual& residual) {
            return mlp(context, x, weights, residual);
          },
          {add.unit()}};
}

}  // namespace megalith

// What all families build alike from their settings: the way into the residual stream, its norms,
// and the way out to the vocabulary.
#pragma once

#include <optional>
#include <string>

#include "models/builder.h"
#include "models/model.h"
#include "models/model_settings.h"
#include "ops/embed.h"

namespace megalith {

/// A norm that only one of the two forms has.
struct OptionalNorm {
  std::optional<Normalization> weights;

  Value operator()(Context& context, const Value& x) const {
    return weights ? norm(context, x, *weights) : x;
  }
};

/// From token ids to the stream.
struct Input {
  Embeddings tables;
  OptionalNorm first_norm;
  DropoutSite site;

  Value operator()(Context& context, const Batch& batch) const {
    return dropout(context, first_norm(context, embed(context, batch, tables)),
                   site.mask(context, batch));
  }
};

/// It adds to a model, and is needed only while that is being built.
struct Parts {
  Device& device;
  const ModelSettings& settings;
  const ModelSetup& setup;
  Model& model;

  Builder new_unit(std::string prefix) const {
    return {model.units.emplace_back(), std::move(prefix), setup};
  }

  LinearStyle style() const;
  Tensor angles() const;
  Normalization norm(const Builder& add, std::string_view name) const;

  /// `final_norm`, unless every block ends with one.
  OptionalNorm final_norm(const Builder& add, std::string_view name = "final_norm") const;

  /// `embedding.words`, in a unit to itself, which a tied head shares.
  Parameter* words() const;

  /// `positions`, `types` and `norm`, as far as the model has them.
  Input input(const Builder& add, Parameter* words) const;

  /// `head.weight` unless it is tied to the words, and `head.bias` if it is wanted.
  Linear head(const Builder& add, Parameter* words, bool has_bias) const;

  /// Makes `forward` the first layer, which uses all the units so far.
  void begin(Layer::Forward forward) const;

  /// Makes `forward` the last layer, which uses `add`'s unit and perhaps the words'.
  void end(Layer::Forward forward, const Builder& add) const;
};

}  // namespace megalith

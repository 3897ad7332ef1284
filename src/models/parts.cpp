#include "models/parts.h"

#include <cmath>

namespace megalith {
namespace {

Placement vocabulary_rows(const Builder& add, const ModelSettings& settings, int64_t columns) {
  return add.split_rows({settings.vocabulary, columns}, settings.vocabulary_multiple);
}

}  // namespace

LinearStyle Parts::style() const {
  // What is added to the stream starts smaller, so that the stream does not grow with depth.
  const double divisor = settings.shrinks_with_depth ? std::sqrt(2 * settings.layers) : 1;
  return {settings.start_deviation, settings.start_deviation / divisor, settings.has_biases};
}

Tensor Parts::angles() const {
  if (settings.positions != Positions::kRotary) return {};
  return rotary_table(device, settings.rotary, settings.heads.size, setup.longest);
}

Normalization Parts::norm(const Builder& add, std::string_view name) const {
  return add.norm(name, add.on_stream({1, settings.hidden}), settings.norm, settings.norm_epsilon);
}

OptionalNorm Parts::final_norm(const Builder& add, std::string_view name) const {
  return settings.is_post_norm() ? OptionalNorm() : OptionalNorm{norm(add, name)};
}

Parameter* Parts::words() const {
  const Builder add = new_unit("embedding.");
  // Google's T5 starts them large, and scales down what a tied head reads.
  const double deviation = settings.is_original(Family::kT5) ? 1 : settings.start_deviation;
  return add.table("words", vocabulary_rows(add, settings, settings.hidden), deviation);
}

Input Parts::input(const Builder& add, Parameter* words) const {
  const auto table = [&](std::string_view name, int64_t rows) {
    return add.table(name, add.replicated({rows, settings.hidden}), settings.start_deviation);
  };
  Embeddings tables{.words = words,
                    .first_position = settings.first_position(),
                    .padding_id = settings.padding_id};
  if (settings.positions == Positions::kLearned)
    tables.positions = table("positions", tables.first_position + settings.max_positions);
  if (settings.token_types > 0) tables.types = table("types", settings.token_types);
  return {tables, settings.is_post_norm() ? OptionalNorm{norm(add, "norm")} : OptionalNorm(),
          add.dropout("output", settings.hidden_dropout)};
}

Linear Parts::head(const Builder& add, Parameter* words, bool has_bias) const {
  Linear head{words};
  if (!settings.is_tied)
    head.weight = add.table("head.weight", vocabulary_rows(add, settings, settings.hidden),
                            settings.start_deviation);
  if (has_bias)
    head.bias = add.vector("head.bias", vocabulary_rows(add, settings, 1).transposed(), 0);
  return head;
}

void Parts::begin(Layer::Forward forward) const {
  Layer& layer = model.layers.emplace_back(Layer{std::move(forward)});
  for (Unit& unit : model.units) {
    if (unit.size() > 0) layer.units.push_back(&unit);
  }
}

void Parts::end(Layer::Forward forward, const Builder& add) const {
  Layer& layer = model.layers.emplace_back(Layer{std::move(forward)});
  if (add.unit()->size() > 0) layer.units.push_back(add.unit());
  if (settings.is_tied) layer.units.push_back(&model.units.front());
}

}  // namespace megalith

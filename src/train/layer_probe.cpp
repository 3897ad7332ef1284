#include "train/layer_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/copy.h"
#include "kernels/exact_sum.h"

namespace megalith {
namespace {

/// Its parameters' names up to their first number, such as "encoder.layers.3".
std::string block_name(const Layer& block, size_t index) {
  for (const Unit* unit : block.units) {
    for (const Parameter& parameter : unit->parameters()) {
      const std::string& name = parameter.spec().name;
      if (const size_t digit = name.find_first_of("0123456789"); digit != std::string::npos)
        return name.substr(0, name.find('.', digit));
    }
  }
  return fmt::format("block {}", index);
}

/// Each block of multi-token prediction is followed by a head of its own.
std::vector<std::string> layer_names(const Model& model) {
  std::vector<std::string> names;
  for (const Layer& layer : model.layers) {
    if (layer.is_block) {
      names.push_back(block_name(layer, names.size()));
    } else if (names.empty()) {
      names.emplace_back("embedding");
    } else {
      names.push_back(std::ranges::count(names, "head") == 0 ? "head" : names.back() + ".head");
    }
  }
  return names;
}

/// The rows of this rank's stream that come before the padding.
int64_t real_rows(const Batch& batch) {
  return overlap(batch.stream, {0, batch.real_tokens}).count;
}

int64_t real_rows(const ChunkedBatch& batch) {
  if (batch.chunks.empty()) return real_rows(batch.whole);
  int64_t rows = 0;
  for (const auto& [chunk, place] : batch.chunks) rows += real_rows(chunk);
  return rows;
}

}  // namespace

LayerProbe::LayerProbe(Mesh& mesh, Engine& engine, Optimizer& optimizer)
    : mesh_(mesh),
      engine_(engine),
      optimizer_(optimizer),
      device_(optimizer.device()),
      update_device_(engine.offload() != nullptr ? engine.offload()->cpu() : device_),
      names_(layer_names(engine.model())),
      current_(allocate()),
      kept_(allocate()) {
  for (int64_t index = 0; const Layer& layer : engine.model().layers) {
    for (const Unit* unit : layer.units) layer_of_.emplace(unit, index);
    ++index;
  }
}

LayerProbe::Measurement LayerProbe::allocate() const {
  const int64_t layers = std::ssize(names_);
  return {device_.empty(DType::kI64, {layers, exact_sum::kWords}),
          update_device_.empty(DType::kI64, {(LayerNorms::kKinds - 1) * layers, exact_sum::kWords}),
          device_.empty(DType::kI64, {layers, exact_sum::kWords})};
}

void LayerProbe::begin(Extras extras) {
  extras_ = extras;
  sample_losses_ = {};
  launch(device_, Fill{.out = current_.activations});
  launch(update_device_, Fill{.out = current_.parameters});
  launch(device_, Fill{.out = current_.terms});
  current_.counts.assign(LayerNorms::kKinds * names_.size(), 0);
  engine_.observe_layers([this](const LayerOutput& output) { add_output(output); });
  if (!extras.weights) return;
  optimizer_.observe_updates([this](const Shard& shard, const Tensor& change) {
    add_owned(LayerNorms::kUpdate, shard, change);
  });
}

FixedPointGradients::TermObserver LayerProbe::term_observer() {
  if (!extras_.weights) return nullptr;
  return [this](const Unit& unit, const Tensor& term) {
    const Tensor total = current_.terms.row_range(layer_of_.at(&unit), 1);
    launch(device_, AddExactly{term, AddExactly::Terms::kSquares, total});
  };
}

void LayerProbe::end(double loss_scale) {
  engine_.observe_layers(nullptr);
  optimizer_.observe_updates(nullptr);
  current_.loss_scale = loss_scale;
  const bool with_weights = std::exchange(extras_, {}).weights;
  std::vector<ShardWithState> shards;
  for (const Shard& shard : engine_.weights().shards()) {
    if (shard.gradient || (with_weights && shard.unit->role != ParameterRole::kState))
      shards.push_back({shard});
  }
  const auto measure = [&](const ShardWithState& part) {
    if (part.shard.gradient) add_owned(LayerNorms::kGradient, part.shard, part.shard.gradient);
    if (with_weights) add_owned(LayerNorms::kWeight, part.shard, part.shard.master);
  };
  if (OffloadStore* offload = engine_.offload()) {
    const Access master = with_weights ? Access::kRead : Access::kNone;
    for_each_window(*offload, shards, {.master = master, .gradient = Access::kRead}, measure);
  } else {
    std::ranges::for_each(shards, measure);
  }
}

void LayerProbe::add(LayerNorms::Kind kind, int64_t layer, const Tensor& x, int64_t first) {
  const int64_t layers = std::ssize(names_);
  const int64_t row = kind * layers + layer;
  current_.counts[row] += static_cast<double>(x.size());
  const bool is_activation = kind == LayerNorms::kActivation;
  const Tensor total = is_activation ? current_.activations.row_range(row, 1)
                                     : current_.parameters.row_range(row - layers, 1);
  launch(is_activation ? device_ : update_device_,
         AddExactly{x, AddExactly::Terms::kSquares, total, first});
}

void LayerProbe::add_owned(LayerNorms::Kind kind, const Shard& shard, const Tensor& flat) {
  for (const Extent& part : shard.owned_parts())
    add(kind, layer_of_.at(shard.unit), shard.within(flat, part), part.first);
}

void LayerProbe::add_output(const LayerOutput& output) {
  const auto& [layer, context, batch, inputs, outputs] = output;
  device_.run_postponed();  // It has collectives, which the ranks that measure nothing must join.
  if (token_losses_.losses)
    sample_losses_.add(device_, mesh_, batch.whole, std::exchange(token_losses_, {}));
  if (!context.sequence_parallel && mesh_.tensor.rank() > 0) return;
  // An encoder's stream is the second value. A block passes on the stream that it does not change.
  const auto add_stream = [&](size_t i, int64_t rows) {
    if (i >= outputs.size() || rows == 0) return;
    if (i < inputs.size() && inputs[i].slot == outputs[i].slot) return;
    add(LayerNorms::kActivation, &layer - engine_.model().layers.data(),
        outputs[i].tensor.row_range(0, rows));
  };
  add_stream(0, real_rows(batch));
  if (batch.whole.source) add_stream(1, real_rows(*batch.whole.source));
}

std::vector<LayerNorms> LayerProbe::read(const Measurement& measurement) const {
  const auto& [activations, parameters, terms, counts, loss_scale] = measurement;
  std::vector<int64_t> words(activations.size() + parameters.size() + terms.size());
  int64_t* const term_words = words.data() + activations.size() + parameters.size();
  device_.download(activations, words.data());
  update_device_.download(parameters, words.data() + activations.size());
  device_.download(terms, term_words);
  std::vector<double> sums(words.begin(), words.end());
  sums.insert(sums.end(), counts.begin(), counts.end());
  mesh_.world.add_up(sums);
  std::ranges::transform(std::span(sums).first(words.size()), words.begin(),
                         [](double word) { return static_cast<int64_t>(word); });

  std::vector<LayerNorms> layers;
  for (const std::string& name : names_) {
    LayerNorms norms{name};
    const bool are_terms_finite =
        std::isfinite(exact_sum::value(term_words + layers.size() * exact_sum::kWords));
    for (size_t kind = 0; kind < LayerNorms::kKinds; ++kind) {
      // An offloaded optimizer does not visit its weights in a step that is skipped.
      const size_t counted = kind == LayerNorms::kUpdate ? size_t{LayerNorms::kGradient} : kind;
      const double count = sums[words.size() + counted * names_.size() + layers.size()];
      if (count == 0) continue;
      const size_t row = kind * names_.size() + layers.size();
      double norm = std::sqrt(exact_sum::value(&words[row * exact_sum::kWords]));
      if (kind == LayerNorms::kActivation) norm /= std::sqrt(count);
      if (kind == LayerNorms::kGradient) norm = are_terms_finite ? norm / loss_scale : NAN;
      norms.values.at(kind) = norm;
    }
    layers.push_back(std::move(norms));
  }
  return layers;
}

}  // namespace megalith

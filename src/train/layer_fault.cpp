#include "train/layer_fault.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

namespace megalith {
namespace {

/// How much more a layer's norm must have grown than that of the layer before it.
constexpr double kNotableJump = 3;

/// Without earlier norms: how much larger a layer's output must be than that of the layer before.
constexpr double kNotableRatio = 10;

bool is_finite_norm(const LayerNorms& layer, LayerNorms::Kind kind) {
  return std::isfinite(layer.values.at(kind).value_or(0));
}

std::optional<LayerFault> first_not_finite(std::span<const LayerNorms> layers, double loss) {
  const auto fault = [](const LayerNorms& layer, const std::string& finding) {
    const bool has_bad_weights = !is_finite_norm(layer, LayerNorms::kWeight);
    return LayerFault{layer.name,
                      finding + (has_bad_weights ? ", nor is the norm of its weights" : "")};
  };
  for (const LayerNorms& layer : layers) {
    if (!is_finite_norm(layer, LayerNorms::kActivation))
      return fault(layer, "its output is not finite");
    if (layer.name == "head" && !std::isfinite(loss)) return fault(layer, "its loss is not finite");
  }
  for (const LayerNorms& layer : std::views::reverse(layers)) {
    if (!is_finite_norm(layer, LayerNorms::kGradient))
      return fault(layer, "its gradient is not finite");
  }
  return std::nullopt;
}

std::optional<LayerFault> largest_jump(std::span<const LayerNorms> layers,
                                       const LayerNormsRecord& usual, LayerNorms::Kind kind) {
  const bool is_forward = kind == LayerNorms::kActivation;
  std::optional<LayerFault> fault;
  double largest = kNotableJump;
  double inherited = 1;
  for (size_t step = 0; step < usual.layers.size(); ++step) {
    const size_t i = is_forward ? step : layers.size() - 1 - step;
    const double before = usual.layers[i].values.at(kind).value_or(0);
    if (before == 0) continue;
    const double growth = layers[i].values.at(kind).value_or(0) / before;
    if (growth / inherited > largest) {
      largest = growth / inherited;
      fault = {layers[i].name,
               fmt::format("its {} is {:.3g} times that of iteration {}",
                           is_forward ? "output" : "gradient", growth, usual.iteration)};
    }
    inherited = std::max(growth, 1.0);
  }
  return fault;
}

std::optional<LayerFault> largest_ratio(std::span<const LayerNorms> layers) {
  const auto output = [&](size_t i) {
    return layers[i].values[LayerNorms::kActivation].value_or(0);
  };
  std::optional<LayerFault> fault;
  double largest = kNotableRatio;
  for (size_t i = 1; i < layers.size(); ++i) {
    if (output(i - 1) == 0 || output(i) / output(i - 1) <= largest) continue;
    largest = output(i) / output(i - 1);
    fault = {layers[i].name,
             fmt::format("its output is {:.3g} times that of {}, though this job has "
                         "no earlier norms to compare",
                         largest, layers[i - 1].name)};
  }
  return fault;
}

}  // namespace

LayerFault find_layer_fault(std::span<const LayerNorms> layers, const LayerNormsRecord& usual,
                            double loss, bool is_loss_spike) {
  std::optional<LayerFault> fault = first_not_finite(layers, loss);
  if (!fault && usual.layers.empty()) fault = largest_ratio(layers);
  if (!fault) fault = largest_jump(layers, usual, LayerNorms::kActivation);
  if (fault) return *fault;
  fault = largest_jump(layers, usual, LayerNorms::kGradient);
  // The loss comes before any gradient, and unusual data raises those unevenly.
  if (is_loss_spike) {
    return {"head", "its loss is high, but no layer's output stands out" +
                        (fault ? "; the gradient grew most in " + fault->layer : "")};
  }
  if (fault) return *fault;
  const auto gradient = [](const LayerNorms& layer) {
    return layer.values[LayerNorms::kGradient].value_or(0);
  };
  return {std::ranges::max_element(layers, {}, gradient)->name,
          "its gradient is the largest, but no layer's norms stand out"};
}

}  // namespace megalith

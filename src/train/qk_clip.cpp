#include "train/qk_clip.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "kernels/copy.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

struct ScaledBox {
  const Parameter* parameter;
  Box global;
  float factor;
};

using ScaledBoxes = std::map<const Unit*, std::vector<ScaledBox>>;

void add_head(const HeadOutputs& outputs, int64_t head, double factor, ScaledBoxes& boxes) {
  const auto add = [&](const Parameter* parameter, const Box& box) {
    if (parameter != nullptr && parameter->is_trained())
      boxes[&parameter->unit()].push_back({parameter, box, static_cast<float>(factor)});
  };
  const int64_t first = outputs.first_head.first + head * outputs.stride;
  const int64_t count = outputs.first_head.count;
  add(outputs.weight, {first, 0, {count, outputs.weight->spec().placement.global.columns}});
  add(outputs.bias, {0, first, {1, count}});
}

/// Adds what multiplies the logits of one key/value head's queries by `factor`.
void add_head_group(const AttentionLogits& layer, int64_t group, double factor, double alpha,
                    ScaledBoxes& boxes) {
  using enum HeadOutputs::Kind;
  const int64_t size = layer.heads / layer.key_value_heads;
  for (const HeadOutputs& outputs : layer.sources) {
    if (outputs.kind == kKeys) {
      add_head(outputs, group, std::pow(factor, 1 - alpha), boxes);
      continue;
    }
    for (int64_t head = group * size; head < (group + 1) * size; ++head)
      add_head(outputs, head, std::pow(factor, outputs.kind == kQueries ? alpha : 1), boxes);
  }
}

void scale_boxes(Device& device, const Shard& shard, std::span<const ScaledBox> boxes) {
  for (const ShardBox& held : shard.boxes(Holding::kHeld)) {
    for (const auto& [parameter, global, factor] : boxes) {
      const Box both = intersect(global, held.global);
      if (held.spec != &parameter->spec() || both.shape.size() == 0) continue;
      const Tensor weights =
          held.within(shard.master)
              .slice({both.row - held.global.row, both.column - held.global.column, both.shape});
      launch(device, Copy{.from = weights, .to = {weights}, .scale = factor});
    }
  }
}

}  // namespace

QkClip::QkClip(Device& device, Mesh& mesh, const Model& model, const QkClipSettings& settings)
    : device_(device), mesh_(mesh), model_(model), settings_(settings) {
  int64_t heads = 0;
  for (const AttentionLogits& layer : model.attention_logits) {
    if (layer.sources.empty()) {
      refuse(
          "--qk-clip and --optimizer muonclip cannot change the logits of a model with QK norm "
          "(--qk-layernorm), which already bounds them; leave out --qk-clip, and use --optimizer "
          "muon in place of muonclip");
    }
    heads += layer.heads;
  }
  if (heads == 0) refuse("--qk-clip needs a model with softmax attention");
  largest_ = device.empty(DType::kF32, {1, heads});
}

Tensor QkClip::start() {
  launch(device_, Fill{.out = largest_});
  return largest_;
}

std::vector<float> QkClip::read() {
  std::vector<float> own(largest_.size());
  device_.download(largest_, own.data());
  std::vector<double> largest(own.begin(), own.end());
  mesh_.world.maximize_non_negative(largest);
  return {largest.begin(), largest.end()};
}

void QkClip::clip(std::span<const float> largest, Weights& weights) const {
  ScaledBoxes boxes;
  for (const AttentionLogits& layer : model_.attention_logits) {
    const int64_t size = layer.heads / layer.key_value_heads;
    for (int64_t group = 0; group < layer.key_value_heads; ++group) {
      const float logit = std::ranges::max(largest.first(size));
      largest = largest.subspan(size);
      if (logit > settings_.threshold)
        add_head_group(layer, group, settings_.threshold / logit, settings_.alpha, boxes);
    }
  }
  for (const Unit& unit : model_.units) {
    if (!boxes.contains(&unit)) continue;
    weights.change(unit, [&](Device& device, const Shard& shard) {
      scale_boxes(device, shard, boxes.at(&unit));
    });
  }
}

}  // namespace megalith

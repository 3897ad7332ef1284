#include "cli/doctor/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/registry.h"

namespace megalith {
namespace {

constexpr int64_t kUpdates = 3;
constexpr int64_t kMicroBatches = 2;
constexpr int64_t kVocabulary = 101;
constexpr int64_t kHeadWidth = 8;
constexpr uint64_t kSeed = 1;

/// The model-parallel size: a small factor of the number of ranks, or 1 if it has none.
int64_t parts_for(int64_t ranks) {
  for (const int64_t factor : {2, 3, 5, 7}) {
    if (ranks % factor == 0) return factor;
  }
  return 1;
}

EngineSettings tiny_model(int64_t parts, const Layout& layout) {
  const int64_t seq_length = 8 * parts;
  std::unique_ptr<ModelConfig> model = create_model();
  model->layers = 2 * parts;
  model->hidden = 2 * parts * kHeadWidth;
  model->attention.heads = {2 * parts, parts, kHeadWidth};
  model->mlp.width = 4 * parts * kHeadWidth;
  model->vocabulary.size = kVocabulary;
  model->max_positions = seq_length;
  return {.model = std::move(model), .seq_length = seq_length, .seed = kSeed, .layout = layout};
}

/// This rank's part of a step's samples.
GlobalBatch synthetic_batch(const Mesh& mesh, int64_t update, int64_t samples, int64_t seq_length) {
  GlobalBatch batch{.micro_batches = std::vector<HostBatch>(kMicroBatches),
                    .targets = samples / mesh.data_size() * seq_length,
                    .samples = samples,
                    .tokens = samples * seq_length};
  std::vector<int64_t> text(seq_length + 1);
  for (int64_t own = 0; own < samples / mesh.data_size(); ++own) {
    const int64_t sample = update * samples + own * mesh.data_size() + mesh.data_rank();
    for (int64_t i = 0; i <= seq_length; ++i) text[i] = (sample + i * i) % kVocabulary;
    batch.micro_batches[own % kMicroBatches].append(text, sample, {}, {});
  }
  return batch;
}

/// `make_batch(mesh, update)` gives this rank's samples.
std::vector<StepResult> train_briefly(World& world, Device& device, const EngineSettings& settings,
                                      const auto& make_batch) {
  Mesh mesh(world, device, settings.layout.mesh);
  Trainer trainer(device, mesh, settings, {});
  trainer.weights().initialise(kSeed);
  std::vector<StepResult> steps;
  for (int64_t update = 1; update <= kUpdates; ++update) {
    const GlobalBatch batch = make_batch(mesh, update);
    steps.push_back(trainer.step(batch, {.number = update, .learning_rate = 1e-3}));
  }
  return steps;
}

}  // namespace

std::vector<TrialLayout> trial_layouts(int64_t ranks) {
  if (ranks == 1) {
    return {{"recomputation", {.recomputation = {Recomputation::Granularity::kFull}}}};
  }
  std::vector<TrialLayout> layouts;
  const auto add = [&](std::string name, Layout layout) {
    if (ranks % layout.mesh.ranks() != 0) return;
    layout.mesh.data = ranks / layout.mesh.ranks();
    if (layout.mesh.data > 1) {
      name += fmt::format("{}data {} with ZeRO {}", name.empty() ? "" : ", ", layout.mesh.data,
                          layout.zero_stage);
    } else {
      layout.zero_stage = 0;
    }
    layouts.push_back({std::move(name), layout});
  };
  for (const int64_t stage : {0, 1, 2, 3}) add("", {.zero_stage = stage});
  const int64_t parts = parts_for(ranks);
  if (parts == 1) return layouts;
  add(fmt::format("tensor {}", parts), {.mesh = {.tensor = parts}, .sequence_parallel = true});
  add(fmt::format("Ulysses {}", parts), {.mesh = {.sequence = parts}, .zero_stage = 3});
  add(fmt::format("context {}", parts), {.mesh = {.context = parts}, .zero_stage = 1});
  add(fmt::format("pipeline {}", parts), {.mesh = {.pipeline = parts}, .zero_stage = 2});
  add(fmt::format("pipeline {} interleaved", parts), {.mesh = {.pipeline = parts}, .chunks = 2});
  add(fmt::format("tensor {0}, pipeline {0} without bubble", parts),
      {.mesh = {.tensor = parts, .pipeline = parts}, .zero_stage = 1, .zero_bubble = true});
  return layouts;
}

std::vector<StepResult> run_trial(World& world, Device& device, const Layout& layout, int64_t ranks,
                                  DType precision) {
  EngineSettings settings = tiny_model(parts_for(ranks), layout);
  settings.precision = precision;
  return train_briefly(world, device, settings, [&](const Mesh& mesh, int64_t update) {
    return synthetic_batch(mesh, update, kMicroBatches * ranks, settings.seq_length);
  });
}

std::vector<StepResult> run_expert_trial(Device& device) {
  std::unique_ptr<ModelConfig> model = create_model();
  model->layers = 1;
  model->hidden = 64;
  model->attention = {.heads = {1, 1, 64}, .dropout = 0};
  model->mlp = {128, Activation::kSwiglu};
  model->vocabulary.size = kVocabulary;
  model->max_positions = 32;
  model->has_biases = false;
  model->experts = {.counts = {8}, .top_k = 2, .is_dropless = true};
  model->hidden_dropout = 0;
  model->init_std = 0.125;
  const EngineSettings settings = {
      .model = std::move(model), .precision = DType::kBF16, .seq_length = 32, .seed = kSeed};
  World alone;
  return train_briefly(alone, device, settings, [&](const Mesh& mesh, int64_t /*update*/) {
    return synthetic_batch(mesh, 0, 4 * kMicroBatches, settings.seq_length);
  });
}

double difference(const std::vector<StepResult>& steps, const std::vector<StepResult>& reference) {
  double largest = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const double ratio : {steps[i].losses.lm() / reference[i].losses.lm(),
                               steps[i].gradient_norm / reference[i].gradient_norm}) {
      const double relative = std::abs(ratio - 1);
      if (!std::isfinite(relative)) return std::numeric_limits<double>::infinity();
      largest = std::max(largest, relative);
    }
  }
  return largest;
}

}  // namespace megalith

// This rank's part of a model, with its weights, and the one interpreter that runs every schedule.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "device/host_link.h"
#include "device/stopwatch.h"
#include "engine/activation_stash.h"
#include "engine/weight_prefetcher.h"
#include "models/model_config.h"
#include "ops/attention/chunked_batch.h"
#include "ops/attention/kv_cache.h"
#include "pipeline/partition.h"
#include "pipeline/timeline.h"
#include "zero/reducer.h"

namespace megalith {

/// The loss gains `weight` * temperature^2 * KL(teacher || student), as a mean over the targets.
struct Distillation {
  ModelConfigPtr teacher;  ///< Null for none. It has the student's number of ids and padding.
  int64_t vocabulary = 0;  ///< The ids that both models had before the teacher was resized.
  double temperature = 1;
  double weight = 1;
  double label_weight = 1;  ///< On the gradient of the language-modelling loss.
  std::string loss_name = "kd";
};

struct EngineSettings {
  ModelConfigPtr model;
  DType precision = DType::kF32;
  int64_t seq_length = 0;  ///< The most tokens in a sequence.
  uint64_t seed = 0;
  Layout layout;
  /// Of the master weights and the optimizer's state: fp32, or bf16 in a bf16 run.
  DType master_type = DType::kF32;
  bool fp8 = false;          ///< For the blocks' linear layers, in a bf16 run.
  UpdateRules update_rules;  ///< Optional.
  GradientSums sums = GradientSums::kFp32;
  Distillation distillation;
};

class Teacher;

/// One forward pass of a layer.
struct LayerOutput {
  const Layer& layer;
  const Context& context;
  const ChunkedBatch& batch;
  const Values& inputs;
  const Values& outputs;
};

using LayerObserver = std::function<void(const LayerOutput&)>;

class Engine {
 public:
  /// The mesh has the layout's shape. The weights are zero until they are initialised or loaded.
  /// Refuses a model that would not fit on the device beside `state_buffers` of optimizer state.
  Engine(Device& device, Mesh& mesh, const EngineSettings& settings, Purpose purpose,
         int64_t state_buffers = 0);
  ~Engine();

  const Model& model() const { return model_; }
  Weights& weights() { return weights_; }
  Reducer& reducer() { return reducer_; }
  Timers& timers() { return timers_; }

  /// Null without distillation.
  Engine* teacher();

  /// The observer sees each layer's forward pass, but not its recomputation. Null removes it.
  void observe_layers(LayerObserver observer) { observer_ = std::move(observer); }

  /// For the activations that this rank offloads.
  HostLink& host() { return *host_; }

  /// Holds the offloaded optimizer state and weights, or is null without any. Open it before use.
  OffloadStore* offload() { return offload_.get(); }

  /// Adds to the losses, and leaves the gradient of their weighted sums over all ranks in the
  /// shards. Ranks that differ only along the data axis give different micro-batches, but equally
  /// many.
  void train(std::span<const HostBatch> micro_batches, const Losses& losses);

  /// The same without dropout or gradients.
  void evaluate(std::span<const HostBatch> micro_batches, const Losses& losses);

  /// Like evaluate(), for a decoder. As in generation, experts drop no tokens.
  void score(std::span<const HostBatch> micro_batches, TargetScores& scores);

  /// With no parallelism but tensor parallelism: the fp32 logits that follow each segment of a
  /// decoder's batch, or BERT's for each token that has a label. Only a decoder takes a cache.
  Tensor logits(const HostBatch& tokens, std::shared_ptr<AttentionStrategy> cache);

 private:
  friend class Teacher;

  /// One micro-batch in one chunk of the model, from its first task to its last.
  struct Pass {
    ChunkedBatch batch;  // It has chunks only under FPDT.
    ActivationStash stash;
    std::deque<Context> contexts;  // One for each group of layers.
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;
    std::vector<Pending> incoming;  // The activations, and later the gradients.
    TeacherHead teacher_head;       // Only during the forward task.
  };

  enum Lane { kActivations = kForwardLane, kGradients = kBackwardLane };

  void run(const ScheduleOfStage& schedule, std::span<const HostBatch> micro_batches,
           const PassSettings& settings);
  ChunkedBatch upload_batch(const HostBatch& micro_batch);
  Pass begin_pass(const Chunk& chunk, const HostBatch& micro_batch);
  bool overlaps_collectives(const Task& task, bool is_last, Purpose purpose) const;
  void forward(const Chunk& chunk, Pass& pass, PassSettings settings);
  bool runs_teacher() const;
  void backward(const Chunk& chunk, Pass& pass, bool is_last);
  void finish_weight_gradients(const Chunk& chunk, Pass& pass, bool is_last);
  Values run_groups(const Chunk& chunk, Pass& pass, const PassSettings& settings, Values values);
  Values run_layer(const Layer& layer, Context& context, Pass& pass, const Values& inputs);
  void send(const std::vector<Tensor>& tensors, Lane lane);
  void post_receives(const Chunk& chunk, Pass& pass, Lane lane);
  std::vector<Tensor> receive(Pass& pass, Lane lane);
  int neighbour(int steps) const;

  Device& device_;
  Mesh& mesh_;
  std::unique_ptr<HostLink> host_ = make_host_link(device_);
  EngineSettings settings_;
  PipelineShape pipeline_;
  Model model_;
  StagePart part_;
  std::unique_ptr<OffloadStore> offload_;
  Weights weights_;
  Reducer reducer_;
  std::optional<WeightPrefetcher> prefetcher_;  // Of the schedule that is running.
  std::unique_ptr<Teacher> teacher_;
  Timers timers_;
  LayerObserver observer_;
  std::deque<std::vector<Pending>> sends_[2];  // By lane, then by task.
};

}  // namespace megalith

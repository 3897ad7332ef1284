// How a model is declared. Modules take a Scope, in which they add their parameters, losses and
// FLOP counts. The builder gives each layer the parameters that were added since the last one.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "nn/lora.h"
#include "nn/model.h"
#include "ops/attention/rotary.h"
#include "ops/core/dropout.h"

namespace megalith::nn {

/// What building a model needs beside its architecture: the job's sizes, and this rank's shares.
struct ModelSetup {
  int64_t longest = 0;  ///< The most tokens in a sequence.
  uint64_t seed = 0;    ///< Of its dropout masks.
  Share tensor;
  bool sequence_parallel = false;  ///< As in PassSettings.
  Share experts;
  Purpose purpose = Purpose::kTraining;
  UpdateRules update_rules;      ///< Optional.
  double matrix_init_scale = 1;  ///< On the standard deviation of every matrix, but not of tables.
  LoraSettings lora;
};

class ModelBuilder;

/// A prefix of parameter names, with the units that those parameters go to.
class Scope {
 public:
  /// Which ranks of the expert-parallel group have a unit.
  enum class Holder { kAllRanks, kThisRank };

  /// The scope of a submodule: `scope / "attention"`, or `scope / "layers" / 3`.
  Scope operator/(std::string_view name) const;
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  /// For parameters that ZeRO is to shard apart from the rest of their layer.
  Scope in_new_unit(Holder holder = Holder::kAllRanks) const;

  /// Its parameters are not trained.
  Scope frozen() const;

  /// Its linear layers get no adapters.
  Scope without_lora() const;

  /// The rank of its linear layers' adapters, or 0 if they have none.
  int64_t lora_rank() const { return allows_lora_ ? setup().lora.rank : 0; }

  // How FLOPs are counted in it.
  Scope over(Rows rows) const;
  Scope counted_as(GemmKind kind) const;
  Scope uncounted() const;

  ModelBuilder& builder() const { return *builder_; }
  const ModelSetup& setup() const;

  // Matrices and tables have weight decay, and vectors do not.
  Parameter* matrix(std::string_view name, Placement placement, double stddev) const;
  Parameter* table(std::string_view name, Placement placement, double stddev) const;
  Parameter* vector(std::string_view name, Placement placement, float value) const;
  Parameter* random_vector(std::string_view name, Placement placement, double stddev) const;

  /// One of LoRA's matrices, whose standard deviation muP leaves alone.
  Parameter* adapter(std::string_view name, Placement placement, double stddev) const;

  /// An fp32 vector that starts at zero and is saved with the weights, but has no gradient.
  Parameter* state(std::string_view name, int64_t size) const;

  /// Whole on every tensor-parallel rank, each of which gets all of the gradient.
  Placement replicated(Shape shape) const;

  /// Whole on every tensor-parallel rank, each of which gets only its part of the gradient.
  Placement replicated_with_partial_gradient(Shape shape) const;

  /// For a parameter that works on the residual stream. Under sequence parallelism a rank sees only
  /// some tokens, so its gradient is partial.
  Placement on_stream(Shape shape) const;

  /// Split by rows, with each rank's padded to a multiple.
  Placement split_rows(Shape shape, int64_t multiple = 1) const;

  /// Random numbers that are the same on every layout.
  RandomStream random(std::string_view name) const;
  DropoutSite dropout(double probability) const;

  /// Counts a GEMM with a matrix of this global shape. A frozen `weight` needs no gradient.
  void count_gemm(Shape shape, const Parameter* weight = nullptr) const;
  void count_attention(Rows keys, const AttentionMask& mask, double flops_per_pair) const;
  Rows rows() const { return rows_; }

 private:
  friend class ModelBuilder;

  /// A unit for each role and update rule, which is made along with its first parameter.
  struct Units {
    Holder holder = Holder::kAllRanks;
    std::map<std::pair<ParameterRole, UpdateRule>, Unit*> by_kind;
  };

  explicit Scope(ModelBuilder& builder) : builder_(&builder) {}

  Parameter* add(ParameterSpec spec, ParameterRole role) const;

  template <class Member>
  Scope with(Member Scope::* member, Member value) const {
    Scope changed = *this;
    changed.*member = std::move(value);
    return changed;
  }

  ModelBuilder* builder_;
  std::shared_ptr<Units> units_;  // Null for the units of the layer that is being built.
  std::string prefix_;
  ParameterRole role_ = ParameterRole::kTrained;
  Rows rows_ = Rows::kTokens;
  GemmKind gemm_kind_ = GemmKind::kProjection;
  bool counts_flops_ = true;
  bool allows_lora_ = true;
};

class ModelBuilder {
 public:
  ModelBuilder(Device& device, ModelSetup setup) : device_(device), setup_(std::move(setup)) {}

  Device& device() const { return device_; }

  /// The scope without a prefix.
  Scope scope() { return Scope(*this); }

  /// Adds a layer that is not a block: the first, the last, or one of multi-token prediction.
  void add_layer(Layer::Forward forward) { finish_layer({std::move(forward)}); }

  /// Adds a block, which may be recomputed, and before which a pipeline may be cut.
  void add_block(Layer::Forward forward, std::vector<LayerInput> inputs);

  /// The same for a module from the residual stream to the residual stream.
  template <class Block>
  void add_block(Block block, int64_t hidden) {
    add_block([module = std::move(block)](Context& context, const Batch& batch, const Values& in)
                  -> Values { return {module(context, batch, in[0])}; },
              {{.columns = hidden}});
  }

  /// Lets the last layer use a parameter of the first, as a tied head does.
  Parameter* share(Parameter* parameter);

  /// Starts a layer of multi-token prediction, which may run the embedding again.
  void add_mtp_layer();

  /// The forward pass finds the term as `context.loss(name)`. Several layers may add to one loss.
  void add_loss(const LossSpec& loss);

  /// Returns where the router's experts are among the context's expert loads.
  int64_t add_router(int64_t experts, const Parameter* bias = nullptr, double bias_rate = 0);

  /// Counts the parameters of other ranks' experts, which this rank does not declare.
  void count_parameters_elsewhere(int64_t count) { model_.parameters_elsewhere += count; }

  /// Returns where the layer's heads are among the context's largest logits.
  int64_t add_attention_logits(int64_t heads, int64_t key_value_heads);

  /// For the attention layer that was added last.
  void add_logit_source(const HeadOutputs& outputs) {
    model_.attention_logits.back().sources.push_back(outputs);
  }

  void add_adapted_weight(AdaptedWeight weight) {
    model_.adapted_weights.push_back(std::move(weight));
  }

  int64_t next_attention_id() { return attention_layers_++; }

  /// Layers with equal settings share one table.
  Tensor rotary_table(const RotarySettings& settings, int64_t head_size);

  Model finish();

 private:
  friend class Scope;

  struct RotaryTable {
    RotarySettings settings;
    int64_t head_size;
    Tensor table;
  };

  void finish_layer(Layer layer);

  Device& device_;
  ModelSetup setup_;
  Model model_;
  std::vector<RotaryTable> rotary_tables_;
  int64_t attention_layers_ = 0;
  int64_t attention_heads_ = 0;
  int64_t parameters_before_mtp_ = 0;

  // Of the layer that is being built.
  Scope::Units units_;
  std::vector<Unit*> used_units_;
  int64_t new_losses_ = 0;
};

}  // namespace megalith::nn

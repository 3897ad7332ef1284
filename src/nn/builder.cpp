#include "nn/builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/hash.h"

namespace megalith::nn {

Scope Scope::operator/(std::string_view name) const {
  return with(&Scope::prefix_, prefix_ + std::string(name) + ".");
}

Scope Scope::in_new_unit(Holder holder) const {
  return with(&Scope::units_, std::make_shared<Units>(Units{holder}));
}

Scope Scope::frozen() const { return with(&Scope::role_, ParameterRole::kFrozen); }
Scope Scope::without_lora() const { return with(&Scope::allows_lora_, false); }
Scope Scope::over(Rows rows) const { return with(&Scope::rows_, rows); }
Scope Scope::counted_as(GemmKind kind) const { return with(&Scope::gemm_kind_, kind); }
Scope Scope::uncounted() const { return with(&Scope::counts_flops_, false); }

const ModelSetup& Scope::setup() const { return builder_->setup_; }

Parameter* Scope::add(ParameterSpec spec, ParameterRole role) const {
  spec.name.insert(0, prefix_);
  UpdateRule rule;
  if (role == ParameterRole::kTrained && setup().update_rules) {
    const std::optional<UpdateRule> chosen = setup().update_rules(spec);
    if (!chosen) role = ParameterRole::kFrozen;
    rule = chosen.value_or(rule);
  }
  Units& units = units_ ? *units_ : builder_->units_;
  Unit*& unit = units.by_kind[{role, rule}];
  if (unit == nullptr) {
    unit = &builder_->model_.units.emplace_back();
    unit->role = role;
    unit->rule = rule;
    unit->holds_experts = units.holder != Holder::kAllRanks;
    builder_->used_units_.push_back(unit);
  }
  return unit->add(std::move(spec));
}

Parameter* Scope::matrix(std::string_view name, Placement placement, double stddev) const {
  stddev *= setup().matrix_init_scale;
  return add({std::string(name), std::move(placement), {static_cast<float>(stddev)}, true}, role_);
}

Parameter* Scope::table(std::string_view name, Placement placement, double stddev) const {
  return add({std::string(name), std::move(placement), {static_cast<float>(stddev)}, true, true},
             role_);
}

Parameter* Scope::vector(std::string_view name, Placement placement, float value) const {
  return add({std::string(name), std::move(placement), {.constant = value}}, role_);
}

Parameter* Scope::random_vector(std::string_view name, Placement placement, double stddev) const {
  return add({std::string(name), std::move(placement), {static_cast<float>(stddev)}}, role_);
}

Parameter* Scope::adapter(std::string_view name, Placement placement, double stddev) const {
  return add({std::string(name), std::move(placement), {static_cast<float>(stddev)}, true}, role_);
}

Parameter* Scope::state(std::string_view name, int64_t size) const {
  return add({std::string(name), replicated({1, size})}, ParameterRole::kState);
}

Placement Scope::replicated(Shape shape) const {
  return Placement::whole(shape, setup().tensor.index > 0);
}

Placement Scope::replicated_with_partial_gradient(Shape shape) const {
  Placement placement = replicated(shape);
  if (setup().tensor.parts > 1) placement.partial = {0, 0, shape};
  return placement;
}

Placement Scope::on_stream(Shape shape) const {
  return setup().sequence_parallel ? replicated_with_partial_gradient(shape) : replicated(shape);
}

Placement Scope::split_rows(Shape shape, int64_t multiple) const {
  return Placement::rows(shape, {{setup().tensor.of(shape.rows)}}, multiple);
}

RandomStream Scope::random(std::string_view name) const {
  return random_stream(setup().seed, prefix_ + std::string(name));
}

DropoutSite Scope::dropout(double probability) const {
  return {static_cast<float>(probability), random("dropout")};
}

void Scope::count_gemm(Shape shape, const Parameter* weight) const {
  if (!counts_flops_) return;
  builder_->model_.flops.add_gemm(gemm_kind_, rows_, 2 * static_cast<double>(shape.size()),
                                  weight != nullptr && !weight->is_trained());
}

void Scope::count_attention(Rows keys, const AttentionMask& mask, double flops_per_pair) const {
  if (counts_flops_) builder_->model_.flops.add_attention(rows_, keys, mask, flops_per_pair);
}

void ModelBuilder::add_block(Layer::Forward forward, std::vector<LayerInput> inputs) {
  finish_layer({.forward = std::move(forward), .is_block = true, .inputs = std::move(inputs)});
}

void ModelBuilder::finish_layer(Layer layer) {
  layer.units = std::exchange(used_units_, {});
  model_.layers.push_back(std::move(layer));
  units_ = {};
  new_losses_ = 0;
}

Parameter* ModelBuilder::share(Parameter* parameter) {
  if (std::ranges::count(used_units_, &parameter->unit()) == 0)
    used_units_.push_back(&parameter->unit());
  return parameter;
}

void ModelBuilder::add_mtp_layer() {
  if (model_.mtp_layers++ == 0) parameters_before_mtp_ = model_.parameter_count();
  for (Unit* unit : model_.layers.front().units) {
    if (std::ranges::count(used_units_, unit) == 0) used_units_.push_back(unit);
  }
}

void ModelBuilder::add_loss(const LossSpec& loss) {
  if (std::ranges::count(model_.losses, loss.name, &LossSpec::name) > 0) return;
  model_.losses.insert(model_.losses.begin() + (loss.name == kLmLoss ? 0 : new_losses_), loss);
  ++new_losses_;
}

int64_t ModelBuilder::add_router(int64_t experts, const Parameter* bias, double bias_rate) {
  std::vector<int64_t>& counts = model_.expert_counts;
  if (bias != nullptr && bias_rate > 0)
    model_.expert_biases.push_back({bias, std::ssize(counts), bias_rate});
  counts.push_back(experts);
  return std::reduce(counts.begin(), counts.end() - 1);
}

int64_t ModelBuilder::add_attention_logits(int64_t heads, int64_t key_value_heads) {
  model_.attention_logits.push_back({heads, key_value_heads});
  return std::exchange(attention_heads_, attention_heads_ + heads);
}

Tensor ModelBuilder::rotary_table(const RotarySettings& settings, int64_t head_size) {
  for (const RotaryTable& known : rotary_tables_) {
    if (known.settings == settings && known.head_size == head_size) return known.table;
  }
  rotary_tables_.push_back(
      {settings, head_size, megalith::rotary_table(device_, settings, head_size, setup_.longest)});
  return rotary_tables_.back().table;
}

Model ModelBuilder::finish() {
  if (model_.mtp_layers > 0)
    model_.mtp_parameters = model_.parameter_count() - parameters_before_mtp_;
  return std::move(model_);
}

}  // namespace megalith::nn

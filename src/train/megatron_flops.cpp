#include "train/megatron_flops.h"

#include "base/integers.h"

namespace megalith {

double megatron_flops_per_token(FlopsFormula formula, const EngineSettings& settings) {
  using enum Recomputation::Granularity;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const ModelConfig& model = *settings.model;
  const auto granularity = settings.layout.recomputation.granularity;
  const double layers = real(model.blocks());
  const double hidden = real(model.hidden);
  const double length = real(settings.seq_length);
  const double vocabulary = real(round_up(model.vocabulary.size, model.vocabulary.multiple));
  const nn::MoeSettings& experts = model.experts;
  const double mlp = (model.mlp.is_gated() ? 3 : 2) *
                     real(experts.top_k * experts.width_beside(model.mlp) + experts.shared_width);
  const int64_t group = model.attention.heads.queries / model.attention.heads.key_values;
  if (formula == FlopsFormula::kOld) {
    const double passes = granularity == kNone ? 3 : 4;
    return passes * hidden * (layers * (24 * hidden + 4 * length) + 1.5 * vocabulary);
  }
  // The newest formula rounds the key and value projections down to a whole matrix.
  const double key_values = formula == FlopsFormula::kLm ? 2 / real(group) : real(2 / group);
  const double forward =
      2 * hidden * (layers * ((2 + key_values) * hidden + 2 * length + mlp) + vocabulary);
  if (formula == FlopsFormula::kLm || granularity == kNone) return 3 * forward;
  return granularity == kFull ? 4 * forward : 3 * forward + 4 * layers * hidden * length;
}

}  // namespace megalith

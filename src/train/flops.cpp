#include "train/flops.h"

#include "base/integers.h"

namespace megalith {

double megatron_flops_per_token(const EngineSettings& settings) {
  using enum Recomputation::Granularity;
  const ModelSettings& model = settings.model;
  const int64_t key_value_matrices = 2 / (model.heads.queries / model.heads.key_values);
  const int64_t mlp_matrices = inputs_per_output(model.activation) + 1;
  const int64_t block = (2 + key_value_matrices) * model.hidden + 2 * settings.seq_length +
                        mlp_matrices * model.mlp_width;
  const int64_t forward =
      2 * (model.layers * block + round_up(model.vocabulary, model.vocabulary_multiple));
  const auto granularity = settings.layout.recomputation.granularity;
  const int64_t passes = granularity == kFull ? 4 : 3;
  const int64_t selective = granularity == kSelective ? 4 * model.layers * settings.seq_length : 0;
  return static_cast<double>(model.hidden) * static_cast<double>(passes * forward + selective);
}

}  // namespace megalith

#include "train/flops.h"

#include <algorithm>

#include "base/integers.h"

namespace megalith {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

double mlp_matrices(const ModelSettings& model) {
  return real(inputs_per_output(model.activation) + 1);
}

/// The pairs of a query and a key within each segment. Only causal attention has a `window`.
double pairs_within(const PackedTokens& packed, bool is_causal, int64_t window = 0) {
  double pairs = 0;
  for (size_t i = 1; i < packed.offsets.size(); ++i) {
    const double length = real(packed.offsets[i] - packed.offsets[i - 1]);
    const double reach = window > 0 ? std::min(length, real(window)) : length;
    pairs += is_causal ? length * reach - reach * (reach - 1) / 2 : length * length;
  }
  return pairs;
}

/// Those of a decoder's queries with the encoder's keys.
double pairs_across(const HostBatch& batch) {
  const std::vector<int64_t>& keys = batch.source.offsets;
  double pairs = 0;
  for (size_t i = 1; i < keys.size(); ++i)
    pairs += real(batch.offsets[i] - batch.offsets[i - 1]) * real(keys[i] - keys[i - 1]);
  return pairs;
}

class FlopCounter {
 public:
  explicit FlopCounter(const ModelSettings& model) : model_(model), hidden_(real(model.hidden)) {}

  void add(const HostBatch& batch) {
    const double tokens = real(std::ssize(batch.tokens));
    const double sources = real(std::ssize(batch.source.tokens));
    const int64_t encoder_blocks = model_.has_two_stacks() ? model_.layers : 0;
    const double decoder_blocks = real(model_.blocks() - encoder_blocks);
    add_attention(real(encoder_blocks), sources, sources, pairs_within(batch.source, false));
    add_attention(decoder_blocks, tokens, tokens,
                  pairs_within(batch, model_.family != Family::kBert, model_.window));
    if (model_.has_two_stacks())
      add_attention(decoder_blocks, tokens, sources, pairs_across(batch));
    for (int64_t block = 0; block < model_.blocks(); ++block)
      add_feed_forward(block, block < encoder_blocks ? sources : tokens);
    add_heads(real(batch.targets), real(batch.samples));
  }

  const ForwardFlops& flops() const { return flops_; }

 private:
  void add_attention(double blocks, double queries, double keys, double pairs) {
    const double query_width = real(model_.heads.query_width());
    const double key_width = real(model_.heads.key_width());
    flops_.projections += blocks * 4 * hidden_ * (queries * query_width + keys * key_width);
    flops_.attention += blocks * 4 * pairs * query_width;
  }

  void add_feed_forward(int64_t block, double tokens) {
    const ExpertSettings& experts = model_.experts;
    const int64_t count = experts.count_in(block);
    const int64_t routing = count == 1 ? 0 : count + (experts.is_residual ? 2 : 0);
    const double mlps = real(experts.active_mlps(block) * model_.mlp_width) * mlp_matrices(model_);
    flops_.mlps += 2 * tokens * hidden_ * (mlps + real(routing));
  }

  void add_heads(double targets, double samples) {
    flops_.heads += 2 * targets * hidden_ * real(model_.vocabulary);
    if (model_.family == Family::kBert) flops_.heads += 2 * targets * hidden_ * hidden_;
    if (model_.has_sentence_head) flops_.heads += 2 * samples * hidden_ * (hidden_ + 2);
  }

  const ModelSettings& model_;
  double hidden_;
  ForwardFlops flops_;
};

}  // namespace

double upstream_flops_per_token(FlopsFormula formula, const EngineSettings& settings) {
  using enum Recomputation::Granularity;
  const ModelSettings& model = settings.model;
  const auto granularity = settings.layout.recomputation.granularity;
  const double layers = real(model.blocks());
  const double hidden = real(model.hidden);
  const double length = real(settings.seq_length);
  const double vocabulary = real(round_up(model.vocabulary, model.vocabulary_multiple));
  const double mlp = mlp_matrices(model) * real(model.experts.top_k * model.mlp_width);
  const int64_t group = model.heads.queries / model.heads.key_values;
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

ForwardFlops forward_flops(const ModelSettings& model, std::span<const HostBatch> micro_batches) {
  FlopCounter counter(model);
  for (const HostBatch& batch : micro_batches) counter.add(batch);
  return counter.flops();
}

}  // namespace megalith

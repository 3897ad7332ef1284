#include "data/batch.h"

#include <algorithm>
#include <ranges>

namespace megalith {
namespace {

auto next_batch_step(const std::vector<BatchStep>& steps, int64_t consumed) {
  return std::ranges::upper_bound(steps, consumed, {}, &BatchStep::samples);
}

}  // namespace

int64_t BatchSizes::after(int64_t consumed) const {
  if (!steps.empty()) return std::prev(next_batch_step(steps, consumed))->size;
  if (!ramp || ramp->start == global || consumed > ramp->samples) return global;
  // In Megatron's floating point, so that the same iterations have the same sizes.
  const int64_t increments = (global - ramp->start) / ramp->step;
  const double interval = static_cast<double>(ramp->samples) / static_cast<double>(increments);
  return ramp->start + ramp->step * static_cast<int64_t>(static_cast<double>(consumed) / interval);
}

int64_t BatchSizes::batches_between(int64_t consumed, int64_t total) const {
  int64_t batches = 0;
  for (int64_t size = after(consumed); size <= total - consumed; size = after(consumed)) {
    const auto fitting = std::views::iota(int64_t{0}, (total - consumed) / size);
    const auto has_size = [&](int64_t i) {
      const int64_t then = consumed + i * size;
      return after(then) == size &&
             next_batch_step(steps, then) == next_batch_step(steps, consumed);
    };
    const auto count =
        static_cast<int64_t>(std::ranges::partition_point(fitting, has_size) - fitting.begin());
    batches += count;
    consumed += count * size;
  }
  return batches;
}

void PackedTokens::add_segment(std::span<const int64_t> ids, int64_t sample_number) {
  tokens.insert(tokens.end(), ids.begin(), ids.end());
  for (int64_t place = 0; place < std::ssize(ids); ++place) {
    positions.push_back(place);
    origins.insert(origins.end(), {sample_number, place});
  }
  offsets.push_back(std::ssize(tokens));
}

void HostBatch::clear() {
  for (PackedTokens* packed : {static_cast<PackedTokens*>(this), &source}) {
    packed->tokens.clear();
    packed->positions.clear();
    packed->origins.clear();
    packed->offsets.assign(1, 0);
  }
  labels.clear();
  token_types.clear();
  sentence_labels.clear();
  samples = targets = 0;
}

void HostBatch::append(std::span<const int64_t> text, int64_t sample_number,
                       std::optional<int64_t> eod, EodRules rules) {
  const int64_t length = std::ssize(text) - 1;
  ++samples;
  int64_t position = 0;
  for (int64_t i = 0; i < length; ++i) {
    const bool is_eod = text[i] == eod;
    const bool has_target = !(is_eod && rules.mask_loss);
    tokens.push_back(text[i]);
    labels.push_back(has_target ? text[i + 1] : kNoLabel);
    targets += has_target ? 1 : 0;
    positions.push_back(position);
    position = is_eod && rules.reset_positions ? 0 : position + 1;
    origins.push_back(sample_number);
    origins.push_back(i);
    if (i == length - 1 || (is_eod && rules.reset_attention)) offsets.push_back(std::ssize(tokens));
  }
}

}  // namespace megalith

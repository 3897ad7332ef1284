#include "data/batch.h"

namespace megalith {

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

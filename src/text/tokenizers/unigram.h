// The unigram model: of all segmentations of a word into tokens, it chooses the one with the
// highest total score. Sums and ties match Hugging Face's `tokenizers`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {

struct UnigramModel {
  std::vector<double> scores;  ///< By id. Later tokens are not the model's.
  std::optional<int32_t> unknown;
  bool byte_fallback = false;  ///< Unknown characters become the tokens of their bytes.
};

/// Encodes words on one thread.
class UnigramEncoder {
 public:
  UnigramEncoder(const UnigramModel& model, const TokenTable& tokens);

  /// A run of unknown characters gives one id.
  void append_ids(std::string_view word, std::vector<int32_t>& ids);

 private:
  /// The last token of the best segmentation of the bytes before a position.
  struct Step {
    double total = 0;
    size_t start = 0;
    int32_t id = -1;
  };

  void find_best_steps(std::string_view word);
  void offer(size_t start, size_t end, int32_t id, double score);
  void append_unknown(std::string_view text, std::vector<int32_t>& ids) const;

  const UnigramModel& model_;
  const TokenTable& tokens_;
  double unknown_score_;
  std::vector<Step> steps_;
  std::vector<size_t> ends_;
};

}  // namespace megalith

// What preprocessing read and wrote.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/corpus/corpus_counts.h"

namespace megalith {

struct TokenCounts {
  int64_t documents = 0;
  int64_t sequences = 0;
  int64_t tokens = 0;
  int64_t unknown_tokens = 0;
  int64_t special_tokens = 0;  ///< Those whose names stood in the text.

  std::string summary() const;
};

struct PreprocessCounts {
  CorpusCounts input;
  std::vector<TokenCounts> outputs;  ///< By key.

  bool has_tokens() const;
  PreprocessCounts& operator+=(const PreprocessCounts& other);
};

void to_json(Json& json, const PreprocessCounts& counts);
void from_json(const Json& json, PreprocessCounts& counts);

}  // namespace megalith

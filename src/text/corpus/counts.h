// Statistics of preprocessing: what was read from the input, and what was written.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"

namespace megalith {

struct CorpusCounts {
  int64_t json_files = 0;
  int64_t text_files = 0;
  int64_t parquet_files = 0;
  int64_t smiles_files = 0;
  int64_t table_files = 0;
  int64_t lines = 0;  ///< A row of Parquet or CSV is one.
  int64_t blank_lines = 0;
  int64_t separator_lines = 0;
  int64_t header_lines = 0;
  int64_t skipped_lines = 0;
  int64_t cuts = 0;      ///< Of plain text documents that were too long.
  int64_t repaired = 0;  ///< Documents with bytes that are not UTF-8.

  CorpusCounts& operator+=(const CorpusCounts& other);

  /// A summary for the user.
  std::string summary() const;
};

void to_json(Json& json, const CorpusCounts& counts);
void from_json(const Json& json, CorpusCounts& counts);

struct TokenCounts {
  int64_t documents = 0;
  int64_t sequences = 0;
  int64_t tokens = 0;
  int64_t unknown_tokens = 0;
  int64_t special_tokens = 0;  ///< Special tokens that were spelled out in the text.
  // Only for conversations.
  int64_t targets = 0;
  int64_t longest = 0;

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

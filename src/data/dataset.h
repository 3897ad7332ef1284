// The token files of a run, opened and checked against its tokenizer and vocabulary.
// Streams and passes refer to the dataset, which must outlive them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/data_settings.h"
#include "data/token_file.h"

namespace megalith {

struct Corpus {
  TokenFile file;
  std::optional<double> weight;
};

class Dataset {
 public:
  /// Refuses files that are missing, damaged or made by another tokenizer, and eod rules without
  /// an eod. Small data is searched for ids outside the vocabulary now, large data as it is read.
  explicit Dataset(DataSettings settings);
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  /// As given, with the eod of the files' stamps if there was none.
  const DataSettings& settings() const { return settings_; }

  /// A file that is listed twice appears once, with both weights; one of weight 0 is left out.
  const std::vector<Corpus>& corpora() const { return corpora_; }

  Interval sequences_of(const Corpus& corpus, Split split) const;
  int64_t token_count(const Corpus& corpus, Split split) const;
  int64_t token_count(Split split) const;

  /// Whether the split has a token to predict. Validation and test data may well be absent.
  bool has(Split split) const { return token_count(split) > 1; }

  /// Lines for the user about files that look wrong.
  std::vector<std::string> warnings() const;

 private:
  DataSettings settings_;
  std::vector<Corpus> corpora_;
};

}  // namespace megalith

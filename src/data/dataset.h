// The token files of a run, opened and checked against its tokenizer and vocabulary.
// Streams and passes refer to the dataset, which must outlive them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/data_settings.h"
#include "data/files/token_file.h"
#include "data/order/data_position.h"

namespace megalith {

struct Corpus {
  TokenFile file;
  std::optional<double> weight;
  std::string group;           ///< As in WeightedPath.
  std::optional<Split> split;  ///< As in WeightedPath.
};

class Dataset {
 public:
  /// Refuses files that are missing, damaged or made by another tokenizer, and settings that need a
  /// special token which the tokenizer lacks. Small datasets are checked for out-of-range ids here,
  /// and large ones as they are read.
  ///
  /// The `stream` order restores EOD tokens that an index omits, unless a resumed run, whose
  /// position is `saved`, has been reading that file without them.
  explicit Dataset(DataSettings settings, const DataPosition& saved = {});
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  /// As given, with the eod of the files' stamps if there was none.
  const DataSettings& settings() const { return settings_; }

  /// A file of weight 0 is left out. In the `stream` order, one that is listed twice appears once,
  /// with both weights.
  const std::vector<Corpus>& corpora() const { return corpora_; }

  Extent sequences_of(const Corpus& corpus, Split split) const;
  int64_t token_count(const Corpus& corpus, Split split) const;
  int64_t token_count(Split split) const;

  double weight_of(const Corpus& corpus, Split split) const;

  /// The files from which samples of the split can be made.
  std::vector<const Corpus*> members_of(Split split) const;

  /// Whether the split has a token to predict. Validation and test data may well be absent.
  bool has(Split split) const { return token_count(split) > 1 && !members_of(split).empty(); }

  /// Refuses a file that gives no training sample, and data that is too small for one.
  void check_training_data() const;

  /// Messages about files and settings that look wrong.
  std::vector<std::string> warnings() const;

 private:
  DataSettings settings_;
  std::vector<Corpus> corpora_;
};

}  // namespace megalith

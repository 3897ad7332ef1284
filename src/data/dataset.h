// The token files of a run, checked against its tokenizer and vocabulary. Each is checked by one
// rank of the job, and opened by the others when they first read it. Streams and passes refer to
// the dataset, which must outlive them.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "data/corpus.h"
#include "data/order/data_position.h"

namespace megalith {

/// Runs each of `count` items on one rank, and returns all their results on every rank.
using ShareWork = std::function<std::vector<std::string>(
    int64_t count, const std::function<std::string(int64_t item)>& work)>;

/// The dataset keeps this many files open, and so does each stream. A file takes two of the 65,530
/// mappings that Linux allows a process.
inline constexpr size_t kMaxOpenTokenFiles = 4096;

class Dataset {
 public:
  /// Refuses files that are missing, damaged or made by another tokenizer, and settings that need a
  /// special token which the tokenizer lacks. Small datasets are checked for out-of-range ids here,
  /// and large ones as they are read.
  ///
  /// The `stream` order restores EOD tokens that an index omits, unless a resumed run, whose
  /// position is `saved`, has been reading that file without them.
  ///
  /// Without `share`, this process checks all files.
  explicit Dataset(DataSettings settings, const DataPosition& saved = {},
                   const ShareWork& share = {});
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  /// As given, with the eod of the files' stamps if there was none.
  const DataSettings& settings() const { return settings_; }

  /// A file of weight 0 is left out. In the `stream` order, one that is listed twice appears once,
  /// with both weights.
  const std::vector<Corpus>& corpora() const { return corpora_; }

  /// Refuses a file that is not the one that was checked. Any thread may call it.
  std::shared_ptr<const TokenFile> open(const Corpus& corpus) const;

  int64_t token_count(Split split) const;

  bool has_conversations() const;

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
  std::vector<Corpus> check_files(const DataPosition& saved, const ShareWork& share);
  void keep_open(size_t number, std::shared_ptr<const TokenFile> file) const;

  DataSettings settings_;
  std::vector<Corpus> corpora_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const TokenFile>> files_;  // By Corpus::number.
  mutable std::deque<size_t> oldest_first_;
};

}  // namespace megalith

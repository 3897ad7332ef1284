// The work on one input of a corpus that is preprocessed file by file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "text/corpus/preprocess.h"

namespace megalith {

class FileJob {
 public:
  /// `settings_hash` is the result of hash_settings() for `shared`.
  FileJob(PreprocessSettings shared, const std::string& input, Path output_prefix,
          uint64_t settings_hash);

  const PreprocessSettings& settings() const { return settings_; }
  int64_t input_bytes() const { return input_bytes_; }

  /// The counts of an earlier run, if it read the same file with the same settings and its token
  /// files are intact.
  std::optional<PreprocessCounts> finished() const;

  /// Refuses to continue if an output would replace a file of another kind, or of another input.
  void check_outputs() const;

  /// Without a record of their input, earlier token files are replaced only by the same tokens.
  PreprocessCounts run(const Tokenizer& tokenizer) const;

 private:
  Path record_path() const { return settings_.output_prefix.string() + ".done.json"; }
  Json identity() const;
  bool is_own_input(const Json& record) const;
  void check_gives_same_tokens(const Tokenizer& tokenizer) const;

  PreprocessSettings settings_;
  uint64_t settings_hash_;
  int64_t input_bytes_ = 0;
  int64_t input_time_ = 0;
};

/// A hash of everything that determines a file's tokens.
uint64_t hash_settings(const PreprocessSettings& settings, const Tokenizer& tokenizer);

}  // namespace megalith

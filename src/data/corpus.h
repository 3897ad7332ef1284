// What a run must know about one token file without opening it. One rank checks the file, and sends
// these facts to the others as JSON.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "data/data_settings.h"
#include "data/files/token_file.h"

namespace megalith {

struct Corpus {
  /// What one split has of the file.
  struct Part {
    Extent sequences;
    int64_t tokens = 0;
    std::string why_unusable;  ///< Empty if samples can be made of it.
  };

  size_t number = 0;  ///< Of its path in the settings.
  Path prefix;
  std::optional<double> weight;
  std::string group;           ///< As in WeightedPath.
  std::optional<Split> split;  ///< As in WeightedPath.

  uint64_t fingerprint = 0;
  bool restores_eod = false;
  int64_t tokens = 0;
  int64_t sequences = 0;
  std::optional<TokenizerStamp> stamp;
  bool has_conversations = false;
  uint64_t chat_format_hash = 0;  ///< 0 if the format is not known.
  std::array<Part, 3> parts;      ///< In the order of Split.
  std::vector<std::string> warnings;
  std::string bad_id;  ///< The error message, if an id that was checked is out of range.

  const Part& part(Split of) const { return parts.at(static_cast<size_t>(of)); }
};

/// Checks the open file of `path` and its first `checked_tokens` ids, and returns the facts.
std::string describe_corpus(const TokenFile& file, const WeightedPath& path,
                            const DataSettings& settings, int64_t checked_tokens);

Corpus read_corpus_facts(const std::string& facts, const DataSettings& settings, size_t number);

}  // namespace megalith

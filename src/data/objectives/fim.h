// Fill-in-the-middle (Bavarian and others, 2022). A text is cut between tokens at two random
// places, and its middle is moved to the end, in either of Megatron-LM's orders:
//
//   PSM   <prefix> prefix <suffix> suffix <middle> middle
//   SPM   <prefix> <suffix> suffix <middle> prefix middle
//
// An end-of-document token stays at the end.
#pragma once

#include <span>
#include <vector>

#include "base/random.h"
#include "data/data_settings.h"

namespace megalith {

class Fim {
 public:
  static constexpr int64_t kMarkers = 3;

  /// Keeps a reference to the settings.
  Fim(const DataSettings& settings, uint64_t seed);

  /// Whether to rearrange a text. This and the cuts depend only on the seed, and on two numbers
  /// that identify the text.
  bool chooses(int64_t group, int64_t number) const;

  /// Appends the text with its three markers.
  void rearrange(std::span<const int64_t> text, int64_t group, int64_t number,
                 std::vector<int64_t>& out) const;

  /// Chooses among the documents and parts of documents in a sample. The sample keeps its length,
  /// so the markers displace its last tokens.
  void apply(std::vector<int64_t>& sample, int64_t sample_number) const;

 private:
  const DataSettings* settings_;
  RandomStream stream_;
};

}  // namespace megalith

// The numbered samples, or *items*, that Megatron makes of one split of one token file. They depend
// on how many are asked for, and need an index in memory, which is built when the first is read.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/error.h"
#include "data/batch.h"
#include "data/dataset.h"

namespace megalith {

class MegatronItems {
 public:
  virtual ~MegatronItems() = default;

  /// Megatron builds whole epochs of items. Item numbers beyond those wrap around.
  virtual void append(int64_t item, int64_t sample_number, HostBatch& batch) = 0;
};

struct ItemSource {
  const Dataset* dataset = nullptr;
  const Corpus* corpus = nullptr;
  Extent sequences;
  int64_t tokens = 0;  ///< Of those sequences.
  uint64_t seed = 0;
  int64_t wanted = 0;

  std::shared_ptr<const TokenFile> open() const { return dataset->open(*corpus); }

  /// The entries of an index are numbered with 32 bits.
  void check_index_size(double entries) const {
    if (entries <= UINT32_MAX) return;
    refuse(
        "--data-order megatron would need an index of {:.0f} entries for {}; use --data-order "
        "stream, or a shorter run",
        entries, corpus->prefix.string());
  }
};

/// `epochs` overrides the number that the wanted items take.
std::unique_ptr<MegatronItems> make_gpt_items(const ItemSource& source,
                                              std::optional<int64_t> epochs);

/// For BERT and T5. megatron_uses() must be true for at least one document.
std::unique_ptr<MegatronItems> make_sentence_items(const ItemSource& source);

}  // namespace megalith

// The validation data of each corpus on its own, at a cost that does not grow with the files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/order/sample_stream.h"

namespace megalith {

struct ValidationSet {
  std::string name;
  std::vector<const Corpus*> members;
  int64_t batches = 0;  ///< Global ones, in each validation.

  /// Always the same samples, so that the losses of a run can be compared and nothing is saved.
  SampleStream samples(const Dataset& dataset, uint64_t seed) const;
};

inline constexpr size_t kMostValidationSets = 32;

/// A set for each corpus of a data list, or else for each file, or for each folder if the files are
/// too many. Of too many sets, the lightest are joined. They share `evaluation_batches`, and have
/// at least one each. There are none if one would hold all the data.
std::vector<ValidationSet> validation_sets(const Dataset& dataset, int64_t evaluation_batches);

}  // namespace megalith

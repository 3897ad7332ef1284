// The language-modelling loss of each sample of a step, and the highest of them over all ranks.
#pragma once

#include <map>
#include <vector>

#include "monitor/layer_records.h"
#include "ops/batch.h"
#include "tape/context.h"

namespace megalith {

class SampleLosses {
 public:
  /// Adds the head's token losses of a micro-batch, and waits for the device.
  void add(Device& device, const Mesh& mesh, const Batch& batch, const TokenLosses& tokens);

  struct Highest {
    std::vector<SampleLoss> samples;  ///< Those that are not finite come first.
    int64_t non_finite = 0;
  };

  /// All ranks call it together. Only rank 0 gets the samples, and no message has more than
  /// `count`.
  Highest highest(Device& device, Mesh& mesh, const GlobalBatch& batch, size_t count) const;

 private:
  struct Sum {
    double loss = 0;
    double targets = 0;
  };

  std::map<int64_t, Sum> sums_;  // By sample, of this rank's tokens.
};

}  // namespace megalith

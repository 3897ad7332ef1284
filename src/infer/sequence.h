// One growing sequence of tokens, whose keys and values are kept so that each is computed once.
#pragma once

#include <span>
#include <vector>

#include "pipeline/engine.h"

namespace megalith {

class Sequence {
 public:
  /// It holds up to `capacity` tokens. The device and the model must outlive it.
  Sequence(Device& device, Engine& model, int64_t capacity);

  /// Appends tokens, and gives the logits that follow the last of them, without padding.
  std::vector<float> extend(std::span<const int32_t> tokens);

 private:
  Device& device_;
  Engine& model_;
  KeyValueCache cache_;
};

}  // namespace megalith

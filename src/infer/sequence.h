// One growing sequence of tokens, whose keys and values are kept so that each is computed once.
#pragma once

#include <span>
#include <vector>

#include "engine/engine.h"

namespace megalith {

/// One segment of one sample.
PackedTokens pack(std::span<const int32_t> ids);

class Sequence {
 public:
  /// It holds up to `capacity` tokens, beside the `source` that an encoder reads. The device and
  /// the model must outlive it.
  Sequence(Device& device, Engine& model, int64_t capacity, std::span<const int32_t> source = {});

  /// Appends tokens, and gives the logits that follow the last of them, without padding.
  std::vector<float> extend(std::span<const int32_t> tokens);

 private:
  Device& device_;
  Engine& model_;
  std::shared_ptr<KvCache> cache_;
  PackedTokens source_;
};

}  // namespace megalith

// Takes gradients from the device to the optimizer's tier, each while the backward pass goes on.
#pragma once

#include "device/host_link.h"
#include "params/shard.h"

namespace megalith {

class OffloadStore;

class GradientOffloader {
 public:
  explicit GradientOffloader(OffloadStore& depot) : depot_(depot) {}

  /// Finishes the last one, and starts to put `term` into the shard's gradient.
  void start(const Tensor& term, const Shard& shard, Write write);
  void finish();

 private:
  void put(const Tensor& term, const Shard& shard, Write write);

  OffloadStore& depot_;
  Transit transit_;
  const Shard* shard_ = nullptr;  // Null if the copy lands in place.
  Write write_ = Write::kOverwrite;
};

}  // namespace megalith

// Where the inputs of recomputed layers wait for the backward pass of one micro-batch.
#pragma once

#include <memory>
#include <span>

#include "device/host_link.h"
#include "nn/model.h"

namespace megalith {

class ActivationStash {
 public:
  ActivationStash() = default;

  /// With a `host` they are copied out while their own region runs, and back during the backward
  /// pass of the next one. If it `partitions`, the tensor-parallel ranks, which must have the
  /// same streams, each keep an equal part.
  ActivationStash(HostLink* host, bool partitions) : host_(host), partitions_(partitions) {}

  /// As Tape::recompute(). Only the streams among the inputs are put away.
  Values recompute(Context& context, const Values& inputs, std::span<const LayerInput> kinds,
                   Tape::Region region);

 private:
  struct Kept;

  HostLink* host_ = nullptr;
  bool partitions_ = false;
  std::weak_ptr<Kept> latest_;
};

}  // namespace megalith

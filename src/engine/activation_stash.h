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

  /// With a `host`, the inputs are offloaded while their own region runs, and prefetched during the
  /// backward pass of the next region. If it `partitions`, each tensor-parallel rank keeps an equal
  /// part of them, so those ranks must have the same residual streams.
  ActivationStash(HostLink* host, bool partitions) : host_(host), partitions_(partitions) {}

  /// As Tape::recompute(). Of the inputs, only the residual streams are stashed.
  Values recompute(Context& context, const Values& inputs, std::span<const LayerInput> kinds,
                   Tape::Region region);

 private:
  struct Kept;

  HostLink* host_ = nullptr;
  bool partitions_ = false;
  std::weak_ptr<Kept> latest_;
};

}  // namespace megalith

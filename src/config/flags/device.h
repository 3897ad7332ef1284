// The flags that choose where a model runs and in what precision.
#pragma once

#include "config/options/options.h"
#include "device/open.h"

namespace megalith {

/// Adds a section of its own.
void add_device_flags(Options& options, DeviceSettings& settings);

/// Opens the device, and says on standard error which it is and why.
std::unique_ptr<Device> open_and_announce(const DeviceSettings& settings);

struct PrecisionFlags {
  bool bf16 = false;
  bool fp16 = false;

  /// The compute type. Refuses both flags together.
  DType type() const;
};

/// Adds --bf16 and --fp16 to the current section.
void add_precision_flags(Options& options, PrecisionFlags& flags);

}  // namespace megalith

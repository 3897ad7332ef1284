// The flags for the device, mixed precision and the communication backend, and opening the device.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/world.h"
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

/// Adds --distributed-backend to the current section. Empty means that it is left to us.
void add_backend_flag(Options& options, std::string& backend);

/// Adds --distributed-timeout-minutes to the current section.
void add_timeout_flag(Options& options, double& minutes);

/// That flag as far as it is known before the ranks have met, and so without reading any file or
/// refusing any word. Nothing for another command than `train`.
std::optional<double> early_timeout_minutes(std::span<const std::string> words);

/// Every rank calls it, before it makes a Mesh. It opens the rank's GPU or its share of the cores,
/// chooses the transport, and says on standard error what it chose and why. `settings` then holds
/// the choices.
std::unique_ptr<Device> open_rank(World& world, DeviceSettings& settings,
                                  const std::string& backend);

}  // namespace megalith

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

/// Adds the Device section.
void add_device_flags(Options& options, DeviceSettings& settings);

struct PrecisionFlags {
  bool bf16 = false;
  bool fp16 = false;

  /// The compute type. Refuses both flags together.
  DType type() const;
};

/// Adds --bf16 and --fp16 to the current section.
void add_precision_flags(Options& options, PrecisionFlags& flags);

/// Adds --distributed-backend to the current section. An empty string means auto.
void add_backend_flag(Options& options, std::string& backend);

/// Adds --distributed-timeout-minutes to the current section.
void add_timeout_flag(Options& options, double& minutes);

/// Reads that flag before the ranks connect, without opening any file or rejecting any argument.
/// Returns nothing for commands other than `train`.
std::optional<double> early_timeout_minutes(std::span<const std::string> words);

/// Opens this rank's GPU or its share of the cores, chooses the communication backend, prints both
/// choices and stores them in `settings`. All ranks must call it before they create a Mesh.
std::unique_ptr<Device> open_rank(World& world, DeviceSettings& settings,
                                  const std::string& backend);

}  // namespace megalith

// From the words of `train` to a job that is ready to run. All ranks do this together.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "config/flags/train.h"

namespace megalith {

struct ReadyJob {
  std::unique_ptr<Device> device;
  Job job;
  std::optional<SaveFolder> save_folder;  ///< If it exists already.
};

/// Checks the job, opens its device, prints its settings, and hands it to `train`. A refusal of a
/// flag, from there too, also names the file that gave the flag.
void train_from_flags(World& world, std::span<const std::string> arguments,
                      const std::function<void(ReadyJob)>& train);

}  // namespace megalith

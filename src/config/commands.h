// `train` and `generate` from their arguments, shared by the program and the library.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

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

/// `write` gets the text piece by piece, as it is made.
void generate_from_flags(std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write);

}  // namespace megalith

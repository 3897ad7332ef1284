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

/// Validates the job, opens its device, prints its summary, and passes it to `train`. All ranks
/// must call it. An error about a flag, even one thrown by `train`, names the file that set it.
void train_from_flags(World& world, std::span<const std::string> arguments,
                      const std::function<void(ReadyJob)>& train);

/// `write` receives the text incrementally, as it is generated, without the last line break.
void generate_from_flags(std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write);

/// The same on all ranks of a job, and with the last line break.
void generate_from_flags(World& world, std::span<const std::string> arguments,
                         const std::function<void(std::string_view)>& write);

}  // namespace megalith

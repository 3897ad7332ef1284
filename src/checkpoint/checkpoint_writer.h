// The two halves of write_checkpoint(). Neither speaks to another rank, so any thread may run them.
#pragma once

#include <span>
#include <stop_token>
#include <string>

#include "checkpoint/checkpoint.h"

namespace megalith {

/// Writes and syncs the files of one rank, and returns their description. It fails if a weight is
/// not finite, and soon after a `stop`.
std::string write_part(TensorMemory& memory, const Path& folder, int rank,
                       const CheckpointContents& contents, const std::stop_token& stop = {});

/// Writes the indices and the manifest, from the descriptions of all ranks in their order. It fails
/// unless their boxes cover each tensor exactly once.
void write_manifest(const Path& folder, const CheckpointContents& contents,
                    std::span<const std::string> parts);

}  // namespace megalith

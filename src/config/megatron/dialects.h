// The flags of Megatron-DeepSpeed, of ALCF's and BigScience's forks, and of Megatron-LM that are
// not flags of our own. Each is translated, reported as having no effect, or refused.
#pragma once

#include <optional>
#include <string>

#include "config/options/options.h"

namespace megalith {

struct TrainFlags;

/// The flags that Options::parse() turns into ours. Add them after ours, and before the JSON's.
void add_translated_flags(Options& options);

/// --dialect. Options::parse() then gives a Megatron-LM job the defaults of that program.
void add_dialect_flag(Options& options, TrainFlags& flags);

/// The flags that have no effect or are refused.
void add_unused_megatron_flags(Options& options);

/// A typed flag that only Megatron-LM has, and that has no effect here.
std::optional<std::string> typed_unused_megatron_lm_flag(const Options& options);

}  // namespace megalith

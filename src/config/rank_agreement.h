// The check that all ranks were given the same job.
#pragma once

#include "comm/world.h"
#include "config/options/options.h"

namespace megalith {

/// Every rank calls it right after parsing. It covers what flag files and the JSON set, which may
/// differ between hosts under one name, but not the flags that describe a rank or its host.
void require_same_settings(World& world, const Options& options);

}  // namespace megalith

// Megatron-DeepSpeed's flags that we do not act on. None is ignored in silence: it is reported as
// having no effect here, or refused as not built.
#pragma once

#include "config/options/options.h"

namespace megalith {

void add_foreign_flags(Options& options);

}  // namespace megalith

// A stopwatch made of events in the GPU's stream, for code that knows no vendor header.
#pragma once

#include "device/stopwatch.h"

namespace megalith {

std::unique_ptr<Stopwatch> make_gpu_stopwatch(Device& gpu);

}  // namespace megalith

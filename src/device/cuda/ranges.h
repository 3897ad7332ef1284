// NVTX ranges, by which NVIDIA's profilers name the work that a thread queues. Without a profiler
// they do nothing, and need no GPU.
#pragma once

namespace megalith {

void push_range(const char* label);
void pop_range();

}  // namespace megalith

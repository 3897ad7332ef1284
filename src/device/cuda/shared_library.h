// NVIDIA's libraries are loaded when a GPU is opened, not when the program starts: they take half
// a gigabyte, and a machine without a GPU need not have them.
#pragma once

#include <string>

namespace megalith {

/// Searches the loader's path, then the folders in which the build found CUDA and cuDNN, then
/// NVIDIA's Python packages in each environment on the PATH. Returns null if that fails, with the
/// reason in dlerror(). A library is never unloaded.
void* load_library(const std::string& name);

/// Refuses a library that lacks the symbol.
void* find_symbol(void* library, const char* name);

}  // namespace megalith

#include "device/cuda/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace megalith {

void* load_library(const std::string& name) {
  for (const char* folder : {"", MEGALITH_LIBRARY_FOLDERS}) {
    if (void* library = dlopen((folder + name).c_str(), RTLD_NOW)) return library;
  }
  return nullptr;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) refuse("{}; put a newer library on LD_LIBRARY_PATH", dlerror());
  return symbol;
}

}  // namespace megalith

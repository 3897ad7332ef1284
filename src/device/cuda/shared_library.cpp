#include "device/cuda/shared_library.h"

#include <dlfcn.h>
#include <glob.h>

#include <sstream>
#include <vector>

#include "base/environment.h"
#include "base/error.h"

namespace megalith {
namespace {

/// PyTorch installs the libraries as Python packages, and many machines have no others.
std::vector<std::string> copies_in_python_packages(const std::string& name) {
  std::vector<std::string> files;
  std::istringstream folders{std::string(env_string("PATH"))};
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.starts_with('/')) continue;  // Code is never loaded from the current folder.
    const std::string pattern =
        fmt::format("{}/../lib/python3*/*-packages/nvidia/*/lib/{}", folder, name);
    glob_t found{};
    glob(pattern.c_str(), 0, nullptr, &found);
    files.insert(files.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  return files;
}

}  // namespace

void* load_library(const std::string& name) {
  for (const char* folder : {"", MEGALITH_LIBRARY_FOLDERS}) {
    if (void* library = dlopen((folder + name).c_str(), RTLD_NOW)) return library;
  }
  for (const std::string& file : copies_in_python_packages(name)) {
    if (void* library = dlopen(file.c_str(), RTLD_NOW)) return library;
  }
  return nullptr;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) refuse("{}; put a newer library on LD_LIBRARY_PATH", dlerror());
  return symbol;
}

}  // namespace megalith

#include "device/cuda/runtime.h"

#include <dlfcn.h>
#include <glob.h>
#include <sstream>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/installation.h"

namespace megalith {
namespace {

const char* advice_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "; this build has no code for the GPU, so rebuild with "
             "-DCMAKE_CUDA_ARCHITECTURES=<its compute capability, such as 90>";
    case cudaErrorCallRequiresNewerDriver:
      return "; the driver is older than this build's CUDA toolkit, so update it, or rebuild with "
             "the CUDA version that nvidia-smi names";
    case cudaErrorMemoryAllocation:
    case cudaErrorDevicesUnavailable:
      return "; see with nvidia-smi whether another process holds the GPU";
    default:
      return "";
  }
}

/// PyTorch installs the libraries as Python packages, and many machines have no others.
std::vector<std::string> copies_in_python_packages(const std::string& name) {
  std::vector<std::string> packages;
  if (const auto own = own_site_packages()) packages.push_back(*own);
  std::istringstream folders{std::string(env_string("PATH"))};
  for (std::string folder; std::getline(folders, folder, ':');) {
    // Code is never loaded from the current folder.
    if (folder.starts_with('/')) packages.push_back(folder + "/../lib/python3*/*-packages");
  }
  std::vector<std::string> files;
  for (const std::string& folder : packages) {
    const std::string pattern = fmt::format("{}/nvidia/*/lib/{}", folder, name);
    glob_t found{};
    glob(pattern.c_str(), 0, nullptr, &found);
    files.insert(files.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  return files;
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail("CUDA cannot {}: {}{}", action, cudaGetErrorString(status), advice_for(status));
}

int current_gpu() {
  int number = 0;
  check_cuda(cudaGetDevice(&number), "find the current GPU");
  return number;
}

Owned<cudaStream_t> create_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "create an event");
  return {event, cudaEventDestroy};
}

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

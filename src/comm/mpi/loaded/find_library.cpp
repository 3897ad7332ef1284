#include "comm/mpi/loaded/find_library.h"

#include <dlfcn.h>

#include <sstream>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/installation.h"

namespace megalith {
namespace {

using LibraryNames = std::vector<const char*>;

const LibraryNames kOpenMpiNames = {"libmpi.so.40"};
const LibraryNames kMpichNames = {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"};
const LibraryNames kAllMpiNames = {kOpenMpiNames[0], kMpichNames[0], kMpichNames[1],
                                   kMpichNames[2]};

const LibraryNames& names_for_launcher() {
  if (has_env("OMPI_COMM_WORLD_SIZE")) return kOpenMpiNames;
  if (has_env("PMI_RANK") || has_env("PMI_ID") || has_env("PALS_RANKID")) return kMpichNames;
  return has_env("PMIX_RANK") ? kOpenMpiNames : kAllMpiNames;
}

/// Only the absolute entries, so that code is never loaded from the current folder.
std::vector<Path> folders_in(const char* variable) {
  std::vector<Path> folders;
  std::istringstream entries{std::string(env_string(variable))};
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (entry.starts_with('/')) folders.emplace_back(entry);
  }
  return folders;
}

std::vector<Path> mpi_folders() {
  std::vector<Path> folders = folders_in("LD_LIBRARY_PATH");
  if (const std::optional<Path> packages = own_site_packages())
    folders.insert(folders.begin(), (*packages / "../../../lib").lexically_normal());
  for (const Path& programs : folders_in("PATH")) {
    std::error_code ignored;
    if (!std::filesystem::exists(programs / "mpiexec", ignored)) continue;
    folders.insert(folders.end(), {programs / "../lib", programs / "../lib64"});
  }
  folders.emplace_back();  // The dynamic loader's own search.
  return folders;
}

void* open_first(const LibraryNames& names, const std::vector<Path>& folders, int mode) {
  for (const Path& folder : folders) {
    for (const char* name : names) {
      const Path file = folder / name;
      if (void* library = dlopen(file.c_str(), mode)) return library;
      std::error_code ignored;
      if (file.is_absolute() && std::filesystem::exists(file, ignored))
        note("warning: cannot load {}: {}", file.string(), dlerror());
    }
  }
  return nullptr;
}

}  // namespace

void* open_mpi_library() {
  constexpr int kMode = RTLD_LAZY | RTLD_LOCAL;
  if (const std::string named(env_string("MEGALITH_MPI_LIBRARY")); !named.empty()) {
    void* library = dlopen(named.c_str(), kMode);
    if (library == nullptr) refuse("cannot load MEGALITH_MPI_LIBRARY: {}", dlerror());
    return library;
  }
  if (void* loaded = open_first(kAllMpiNames, {Path()}, kMode | RTLD_NOLOAD)) return loaded;
  const std::vector<Path> folders = mpi_folders();
  const LibraryNames& preferred = names_for_launcher();
  void* library = open_first(preferred, folders, kMode);
  return library != nullptr || &preferred == &kAllMpiNames
             ? library
             : open_first(kAllMpiNames, folders, kMode);
}

}  // namespace megalith

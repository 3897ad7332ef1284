#include "base/installation.h"

#include <dlfcn.h>

#include "base/environment.h"

namespace megalith {

std::string python_program() {
  const std::string_view chosen = env_string("MEGALITH_PYTHON");
  return std::string(chosen.empty() ? "python3" : chosen);
}

std::optional<std::filesystem::path> own_site_packages() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&own_site_packages), &own) == 0) return std::nullopt;
  // It is site-packages/megalith/lib/libmegalith_engine.so.
  const std::filesystem::path file = std::filesystem::path(own.dli_fname).lexically_normal();
  if (!file.is_absolute() || file.filename() != "libmegalith_engine.so") return std::nullopt;
  return file.parent_path().parent_path().parent_path();
}

std::string why_there_is_no_mpi() {
  if (!own_site_packages()) return "this build has no MPI; rebuild with -DMEGALITH_MPI=ON";
  return "no MPI library was found; run `pip install mpich`, load the site's MPI module, or name "
         "its libmpi.so in MEGALITH_MPI_LIBRARY";
}

}  // namespace megalith

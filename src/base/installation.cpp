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

}  // namespace megalith

#include "device/cpu/spinning.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace megalith {

void limit_spinning(char** arguments) {
  if (std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr) return;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  // Started by hand through the dynamic loader, the process would come back as the loader alone.
  if (error || program.filename().string().starts_with("ld-")) return;
  // Some tens of microseconds: longer than the gap between two kernels.
  if (setenv("GOMP_SPINCOUNT", "2000", 0) == 0) execv(program.c_str(), arguments);
}

}  // namespace megalith

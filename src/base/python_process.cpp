#include "base/python_process.h"

#include <fmt/ranges.h>

#include <sstream>

#include "base/environment.h"
#include "base/installation.h"

namespace megalith {
namespace {

// `python3 -c` looks for modules in the current folder first. Before 3.11, only this can stop it.
constexpr const char* kRunWithoutCurrentFolder =
    "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1])";

/// An empty or relative entry of PYTHONPATH, as `PYTHONPATH=$PYTHONPATH:/more` can leave, also
/// stands for the current folder.
EnvironmentVariables safe_python_path() {
  std::vector<std::string> folders;
  std::istringstream entries{std::string(env_string("PYTHONPATH"))};
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (entry.starts_with('/')) folders.push_back(entry);
  }
  return {{"PYTHONPATH", fmt::to_string(fmt::join(folders, ":"))}, {"PYTHONSAFEPATH", "1"}};
}

}  // namespace

ChildProcess run_python(const char* script) {
  return ChildProcess({python_program(), "-c", kRunWithoutCurrentFolder, script},
                      safe_python_path());
}

}  // namespace megalith

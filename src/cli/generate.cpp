// megalith generate: what the library also runs (config/commands.h), printed as it is generated.
#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "cli/commands.h"
#include "config/commands.h"

namespace megalith::cli {
namespace {

void print_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", system_reason());
  }
}

}  // namespace

void run_generate(Arguments arguments, World& world) {
  generate_from_flags(world, arguments, print_now);
}

}  // namespace megalith::cli

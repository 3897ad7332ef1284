// megalith generate: prints a prompt and its continuation.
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

void run_generate(Arguments arguments) {
  generate_from_flags(arguments, print_now);
  print_now("\n");
}

}  // namespace megalith::cli

// megalith completion: prints the script that completes commands and flags in a shell.
#include <cstdio>

#include "cli/commands.h"
#include "config/options/options.h"
#include "embedded/megalith.bash.h"
#include "embedded/megalith.zsh.h"

namespace megalith::cli {

void run_completion(Arguments arguments) {
  Options options("completion",
                  "Prints a script that completes megalith's commands, flags and choices. Put the "
                  "example into ~/.bashrc, or with zsh into ~/.zshrc, after compinit.",
                  "source <(megalith completion bash)");
  const char* script = nullptr;
  options.choice("--shell", script, {{"bash", kBashCompletion}, {"zsh", kZshCompletion}},
                 "The shell. It may also be given without the flag.");
  options.take_positional("--shell");
  options.require({"--shell"});
  options.parse(arguments);
  std::fputs(script, stdout);
}

}  // namespace megalith::cli

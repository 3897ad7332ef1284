// Picks the command, and turns what it throws into a message and an exit status.
#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/spelling.h"
#include "cli/commands.h"
#include "config/options.h"

namespace megalith::cli {
namespace {

struct Command {
  std::string_view name;
  void (*run)(Arguments);
  std::string_view job;
};

const std::vector<Command> kCommands = {
    {"tokenizer", run_tokenizer, "Train a SentencePiece model"},
    {"preprocess", run_preprocess, "Turn text into token files"},
    {"train", run_train, "Pre-train a model, or continue one"},
    {"samples", run_samples, "Print training samples exactly as train consumes them"},
    {"eval", run_eval, "Give a model's loss and perplexity on token files"},
    {"generate", run_generate, "Continue a prompt"},
    {"export", run_export, "Write a Hugging Face folder"},
};

std::string usage() {
  std::string text = "Usage: megalith COMMAND [flags]\n\nPre-trains transformers.\n\nCommands:\n";
  for (const Command& command : kCommands) {
    text += fmt::format("  {:<12}{}\n", command.name, command.job);
  }
  return text + "\nmegalith COMMAND --help lists a command's flags, with an example.\n";
}

void dispatch(Arguments arguments) {
  if (arguments.empty()) refuse("a command is needed\n\n{}", usage());
  const std::string& name = arguments[0];
  if (name == "--help" || name == "-h" || name == "help") throw HelpRequest{usage()};
  if (name == "--version") return fmt::print("megalith {}\n", MEGALITH_VERSION);
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command.run(arguments.subspan(1));
    names.emplace_back(command.name);
  }
  const std::string hint = suggest(name, names);
  refuse("unknown command {}{}", name, hint.empty() ? "; see megalith --help" : hint);
}

int report(const char* message, int status) {
  std::fflush(stdout);
  std::fprintf(stderr, "megalith: error: %s\n", message);
  return status;
}

}  // namespace
}  // namespace megalith::cli

int main(int count, char** words) {
  using namespace megalith;
  // A file that outgrows its limit is then a failed write with a message, not a dead process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    cli::dispatch(std::vector<std::string>(words + 1, words + count));
    if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", system_reason());
  } catch (const HelpRequest& help) {
    std::fputs(help.text.c_str(), stdout);
  } catch (const InputError& error) {
    return cli::report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory", 1);
  } catch (const std::exception& error) {
    return cli::report(error.what(), 1);
  }
  return 0;
}

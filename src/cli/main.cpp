// Picks the command, and turns what it throws into a message and an exit status.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/temp_files.h"
#include "cli/commands.h"
#include "cluster/rank_session.h"
#include "cluster/stop_signals.h"
#include "comm/failure.h"
#include "comm/world.h"
#include "config/flags/device.h"
#include "config/options/options.h"
#include "device/cpu/cpu_device.h"

namespace megalith::cli {
namespace {

using OnOneRank = void (*)(Arguments);
using OnAllRanks = void (*)(Arguments, World&);

struct Command {
  std::string_view name;
  std::variant<OnOneRank, OnAllRanks> run;
  std::string_view summary;
};

const std::vector<Command> kCommands = {
    {"tokenizer", run_tokenizer, "Train a SentencePiece model"},
    {"preprocess", run_preprocess, "Turn text into token files"},
    {"train", run_train, "Pre-train a model, or continue one"},
    {"launch", run_launch, "Start a job on this allocation, a host file or this machine"},
    {"samples", run_samples, "Print training samples exactly as train consumes them"},
    {"plan", run_plan, "Check and size a job without running it, or search for its layout"},
    {"eval", run_eval, "Compute a model's loss on token files, or its scores on tasks"},
    {"generate", run_generate, "Continue prompts, or chat with a model"},
    {"export", run_export, "Export a model as a Hugging Face folder"},
    {"average", run_average, "Average the weights of several checkpoints"},
    {"inspect", run_inspect, "Describe and verify a checkpoint or a token file"},
    {"report", run_report, "Plot runs from their metrics files, as one HTML page"},
    {"convert", run_convert, "Convert a checkpoint of Megatron-DeepSpeed"},
    {"adopt", run_adopt, "Write a checkpoint for convert"},
    {"doctor", run_doctor, "Check the build, the devices and communication between ranks"},
    {"completion", run_completion, "Print the completion script for bash or zsh"},
};

std::string usage() {
  std::string text = "Usage: megalith COMMAND [flags]\n\nPre-trains transformers.\n\nCommands:\n";
  for (const Command& command : kCommands) {
    text += fmt::format("  {:<12}{}\n", command.name, command.summary);
  }
  return text + "\nmegalith help COMMAND describes a command's flags, with an example.\n";
}

void run(const Command& command, Arguments arguments, World& world) {
  if (const auto* on_all = std::get_if<OnAllRanks>(&command.run))
    return (*on_all)(arguments, world);
  if (world.size() > 1) {
    note("{} needs one process: only rank 0 of the {} ranks does the work", command.name,
         world.size());
  }
  if (world.is_first()) std::get<OnOneRank>(command.run)(arguments);
}

const Command& command_named(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command;
    names.emplace_back(command.name);
  }
  refuse("unknown command {}{}", name, did_you_mean(suggest(name, names), "see megalith --help"));
}

/// megalith help [COMMAND [TOPIC]]
void run_help(Arguments arguments, World& world) {
  if (arguments.empty() || arguments[0] == "help" || arguments[0] == "--help")
    throw HelpRequest{usage()};
  if (arguments[0] == "completions") {
    for (const Command& command : kCommands) fmt::print("{}\n", command.name);
    return fmt::print("help\n");
  }
  const std::array request{fmt::format("--help={}", fmt::join(arguments.subspan(1), " "))};
  run(command_named(arguments[0]), request, world);
}

void dispatch(Arguments arguments, World& world) {
  if (arguments.empty()) refuse("a command is needed\n\n{}", usage());
  const std::string& name = arguments[0];
  require_same(world, "command", {{"the command", name}});
  if (name == "train") refuse_to_train_alone(world);
  if (name == "--help" || name == "-h" || name == "help")
    return run_help(arguments.subspan(1), world);
  if (name == "--version") return fmt::print("megalith {}\n", MEGALITH_VERSION);
  run(command_named(name), arguments.subspan(1), world);
}

void answer(Arguments arguments, World& world) {
  try {
    dispatch(arguments, world);
  } catch (const HelpRequest& help) {
    std::fputs(help.text.c_str(), stdout);
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", system_reason());
}

}  // namespace
}  // namespace megalith::cli

/// The Python package's program finds it by name, in a shared library.
extern "C" [[gnu::visibility("default")]] int megalith_main(int count, char** words) {
  using namespace megalith;
  if (count > 1 && std::string_view(words[1]) == "train") defer_sigusr1();
  limit_spinning(words);
  // Exceeding the file size limit then fails the write with a message instead of killing the
  // process.
  std::signal(SIGXFSZ, SIG_IGN);
  remove_temp_files_on_signals();
  RankSession session;
  const Failure failure = attempt([&] {
    const std::vector<std::string> arguments(words + 1, words + count);
    session.join(early_timeout_minutes(arguments));
    cli::answer(arguments, session.world());
  });
  return session.finish(failure);
}

int main(int count, char** words) { return megalith_main(count, words); }

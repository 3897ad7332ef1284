// megalith convert: replaces this process by tools/convert_checkpoint.py, since only PyTorch can
// read Megatron-DeepSpeed's checkpoints.
#include <cstdlib>

#include "base/child_process.h"
#include "base/installation.h"
#include "cli/commands.h"
#include "comm/world.h"
#include "config/options/options.h"

namespace megalith::cli {
namespace {

/// The converter parses these itself. They are listed here so that the help needs no Python.
void show_convert_help(const std::string& request) {
  Options options(
      "convert",
      "Converts a checkpoint of Megatron-DeepSpeed into one from which the run resumes. The first "
      "argument is the old --save folder, or one checkpoint in it, and the second is the --save "
      "folder to write. It needs Python with PyTorch 2.10 or later and NumPy, but not DeepSpeed. "
      "It also takes the flags of adopt, such as the tokenizer's and --overwrite.",
      "megalith convert old/checkpoints checkpoints");
  bool is_set = false;
  std::string word;
  options.toggle("--weights-only", is_set, "Leaves out the optimizer state.");
  options.add("--qkv-layout", word,
              "Whether a shard's fused rows go by key/value group (groups, the default), or are "
              "all queries, all keys and all values (blocks), as after December 2024.");
  options.add("--rotary-angles", word,
              "exact, which export needs, or another of train's values. Default: those that the "
              "model was trained with.");
  options.toggle(
      "--match-summed-gradients", is_set,
      "Where DeepSpeed's pipeline engine summed its micro-batches, rescales the moments, "
      "the clipping limit and epsilon, so that the run makes the same updates.");
  options.parse({&request, 1});
}

Path find_converter(const Path& program) {
  const Path prefix = program.parent_path().parent_path();
  // In an installed prefix or the Python package, and then in the checkout above a build folder.
  for (const char* folder : {"share/megalith/tools", "tools"}) {
    const Path script = prefix / folder / "convert_checkpoint.py";
    if (is_present(script)) return script;
  }
  fail(
      "the converter is not in {}; install the whole of Megalith with pip or cmake --install, or "
      "run tools/convert_checkpoint.py from its source",
      (prefix / "share/megalith/tools").string());
}

}  // namespace

void run_convert(Arguments arguments, World& world) {
  for (const std::string& word : arguments) {
    if (word == "-h" || word.starts_with("--help")) show_convert_help(word);
  }
  if (world.size() > 1) refuse("convert needs one process; run it without mpiexec or srun");
  const Path program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> command = {python_program(), find_converter(program)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  setenv("MEGALITH", program.c_str(), 1);
  try {
    exec_program(std::move(command));
  } catch (const Error& error) {
    fail("{}; convert needs Python with PyTorch and NumPy, and MEGALITH_PYTHON can name it",
         error.what());
  }
}

}  // namespace megalith::cli

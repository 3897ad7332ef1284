// megalith export: writes a Hugging Face folder.
#include "hugging_face/export.h"

#include <fmt/core.h>

#include "cli/commands.h"
#include "config/load_flag.h"
#include "config/tokenizer_flags.h"
#include "infer/saved_model.h"

namespace megalith::cli {

void run_export(Arguments arguments) {
  Path folder;
  ExportSettings settings;
  TokenizerSettings tokenizer_flags;
  Options options("export", "Writes a model and its tokenizer as a Hugging Face folder.",
                  "megalith export --load checkpoints --output my-model --dtype bf16");
  add_load_flag(options, folder);
  options.add("--output", settings.output, "The folder to write: a new or an empty one.");
  options.require({"--output"});
  options.choice("--dtype", settings.type,
                 {{"fp32", DType::kF32}, {"bf16", DType::kBF16}, {"fp16", DType::kF16}},
                 "The type of the stored weights.");
  options.add("--max-shard-bytes", settings.shard_bytes, kPositive,
              "Spread larger weights over several files.");
  add_tokenizer_flags(options, tokenizer_flags);
  options.parse(arguments);

  World world;
  const SavedModel saved = open_model(world, folder);
  const auto tokenizer = choose_tokenizer(saved, tokenizer_flags);
  const ExportedModel model{saved.settings, saved.weights, document_marks(saved, tokenizer.get()),
                            tokenizer ? tokenizer->hugging_face_files() : FileContents()};
  export_model(model, settings);
  fmt::print("wrote {} from {}: {} in {}, {} a tokenizer\n", settings.output.string(),
             saved.folder.string(), is_llama(saved.settings) ? "llama" : "gpt2",
             name_of(settings.type), model.tokenizer_files.empty() ? "without" : "with");
}

}  // namespace megalith::cli

// megalith export: writes a Hugging Face folder.
#include "hugging_face/export.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "cli/commands.h"
#include "config/flags/files.h"
#include "infer/saved_model.h"
#include "models/hugging_face.h"
#include "models/lora.h"
#include "models/lora_export.h"
#include "models/mup.h"
#include "text/tokenizers/chat_templates.h"
#include "text/tokenizers/tokenizer_export.h"

namespace megalith::cli {
namespace {

FileContents tokenizer_files(const SavedModel& saved, const Tokenizer& tokenizer) {
  FileContents files = tokenizer.hugging_face_files();
  const TemplateTokens marks = input_template(saved, tokenizer);
  const bool adds_them = std::ranges::equal(marks.begin, tokenizer.prefix_ids()) &&
                         std::ranges::equal(marks.end, tokenizer.suffix_ids());
  if (!adds_them) set_exported_template(files, marks);
  export_chat_templates(tokenizer.files(), files);
  adjust_tokenizer_files(*saved.config, files);
  return files;
}

void note_ids_without_tokens(int64_t vocabulary, const Tokenizer& tokenizer) {
  if (vocabulary <= tokenizer.size()) return;
  note(
      "the model's ids {} to {} have no token in its tokenizer; they are exported, and "
      "transformers can generate them",
      tokenizer.size(), vocabulary - 1);
}

}  // namespace

void run_export(Arguments arguments) {
  Path folder;
  bool uses_ema = false;
  ExportSettings settings;
  TokenizerSettings tokenizer_flags;
  bool as_adapter = false;
  Options options("export", "Writes a model and its tokenizer as a Hugging Face folder.",
                  "megalith export --load checkpoints --output my-model --dtype bf16");
  add_load_flag(options, folder);
  add_ema_flag(options, uses_ema);
  options.add("--output", settings.output.path,
              "The folder to write. It must be new, empty, or an earlier export.");
  add_overwrite_flag(options, settings.output.overwrites);
  options.require({"--output"});
  options.choice("--dtype", settings.type,
                 {{"fp32", DType::kF32}, {"bf16", DType::kBF16}, {"fp16", DType::kF16}},
                 "The data type of the exported weights.");
  options.add("--max-shard-bytes", settings.shard_bytes, kPositive,
              "Splits the weights into files of at most this size.");
  options.toggle(
      "--adapter", as_adapter,
      "Writes only the adapters of a LoRA run, for PEFT. Without it they are merged into "
      "the weights.");
  add_tokenizer_flags(options, tokenizer_flags);
  options.parse(arguments);
  if (as_adapter) options.report_ignored({"--max-shard-bytes"}, "with --adapter");

  World world;
  SavedModel saved = open_model(world, folder);
  if (uses_ema) use_ema(world, saved);
  const ModelConfigPtr with_lora = fold_mup(saved.config, saved.weights);
  merge_lora(*with_lora, saved.weights);
  saved.config = with_exportable_type(without_lora(with_lora));
  settings.output.inputs = {saved.folder};
  const auto tokenizer = choose_tokenizer(saved, tokenizer_flags);
  const SpecialTokenIds marks = special_token_ids(saved, tokenizer.get());
  const Json config = make_model_config(*saved.config, marks, settings.type);
  ExportedModel model{map_tensors(*saved.config), saved.weights, marks,
                      saved.generation_config.get(),
                      tokenizer ? tokenizer_files(saved, *tokenizer) : FileContents()};
  if (as_adapter) {
    PeftAdapter adapter = to_peft_adapter(*with_lora, model.tensors);
    model.tensors = std::move(adapter.tensors);
    export_adapter(model, *adapter.config, settings);
  } else {
    export_model(model, config, settings);
  }
  if (tokenizer) note_ids_without_tokens(saved.config->vocabulary.size, *tokenizer);
  fmt::print("wrote {} from {}: {}{} in {}, {} a tokenizer\n", settings.output.path.string(),
             saved.folder.string(), hugging_face_type(*saved.config), as_adapter ? " adapter" : "",
             name_of(settings.type), model.tokenizer_files.empty() ? "without" : "with");
}

}  // namespace megalith::cli

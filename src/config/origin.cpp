#include "config/origin.h"

#include "base/error.h"
#include "checkpoint/save_folder.h"

namespace megalith {
namespace {

bool is_same_place(const Path& a, const Path& b) {
  const auto resolved = [](const Path& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored) / "";
  };
  return !a.empty() && !b.empty() && resolved(a) == resolved(b);
}

void find_model(World& world, const OriginFlags& flags, Origin& origin) {
  if (flags.finetune && flags.load.empty()) refuse("--finetune needs --load");
  const std::optional<Path> checkpoint =
      flags.load.empty() ? std::nullopt : find_checkpoint(world, flags.load);
  if (checkpoint) {
    origin.model = open_model(world, *checkpoint);
    if (!flags.finetune) origin.resumed.emplace(*checkpoint);
  } else if (!flags.load.empty() && (flags.finetune || !is_same_place(flags.load, flags.save))) {
    origin.model = open_model(world, flags.load);  // A Hugging Face folder, or else refused.
  }
  if (flags.init_from.empty() || origin.resumed) return;
  if (origin.model) refuse("--init-from and --load both name weights to start from; give one");
  origin.model = open_model(world, flags.init_from, "--init-from");
}

}  // namespace

Origin find_origin(World& world, const OriginFlags& flags) {
  Origin origin;
  find_model(world, flags, origin);
  if (origin.model) {
    origin.tokenizer = choose_tokenizer(*origin.model, flags.tokenizer);
    origin.vocabulary = origin.model->settings.vocabulary;
    return origin;
  }
  origin.tokenizer = load_tokenizer(flags.tokenizer);
  if (!origin.tokenizer && !flags.tokenizer.vocab_size) {
    refuse(
        "the size of the vocabulary is needed: give --tokenizer-type with its files, "
        "--vocab-size, or --init-from");
  }
  origin.vocabulary = origin.tokenizer ? origin.tokenizer->size() : *flags.tokenizer.vocab_size;
  return origin;
}

void protect_saved_work(const OriginFlags& flags, const Origin& origin) {
  if (flags.save.empty()) return;
  if (origin.resumed && is_same_place(origin.resumed->folder() / "..", flags.save)) return;
  if (const std::optional<Path> checkpoint = find_checkpoint(flags.save)) {
    refuse(
        "--save {0} already holds the checkpoint {1}; resume it with --load {0}{2}, or save to "
        "another folder",
        flags.save.string(), checkpoint->string(), flags.finetune ? " and no --finetune" : "");
  }
}

}  // namespace megalith

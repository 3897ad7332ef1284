#include "config/origin.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/save_layout.h"
#include "config/flags/files.h"

namespace megalith {
namespace {

bool is_same_place(const Path& a, const Path& b) {
  const auto resolved = [](const Path& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored) / "";
  };
  return !a.empty() && !b.empty() && resolved(a) == resolved(b);
}

std::optional<Path> checkpoint_to_load(World& world, const OriginFlags& flags) {
  if (flags.load.empty()) {
    if (flags.finetune) refuse("--finetune needs --load");
    if (!flags.load_tag.empty()) refuse("--load-tag needs --load");
    return std::nullopt;
  }
  const bool has_tag = !flags.load_tag.empty();
  const Path place = has_tag ? tagged_checkpoint(flags.load, flags.load_tag) : flags.load;
  std::optional<Path> checkpoint = find_checkpoint(world, place);
  if (!checkpoint && has_tag) {
    refuse("--load-tag {}: there is no checkpoint {}", flags.load_tag, place.string());
  }
  if (!checkpoint && flags.needs_checkpoint && is_same_place(flags.load, flags.save)) {
    refuse("--load {} holds no checkpoint; leave out --exit-on-missing-checkpoint to start afresh",
           flags.load.string());
  }
  return checkpoint;
}

/// --no-load-optim drops the optimizer's counters, and --reset-iteration the position in the data.
void resume(const OriginFlags& flags, const Checkpoint& checkpoint, Origin& origin) {
  const Progress saved =
      progress_from(checkpoint.training().value("progress", Json()), checkpoint.folder().string());
  if (!flags.drops_optimizer) {
    if (!checkpoint.has_optimizer_state()) {
      refuse(
          "{} has no optimizer state; add --no-load-optim to go on with a new optimizer, or "
          "--finetune to start at iteration 0",
          checkpoint.folder().string());
    }
    origin.optimizer = checkpoint;
    origin.progress = saved;
  }
  if (!flags.resets_iteration) origin.resumed = checkpoint;
  const Progress place = flags.resets_iteration ? Progress() : saved;
  origin.progress.iteration = place.iteration;
  origin.progress.consumed_tokens = place.consumed_tokens;
  origin.progress.training_data = place.training_data;
  origin.progress.validation_data = place.validation_data;
  origin.progress.spikes = place.spikes;
  // A rollback must not undo what these two flags do.
  if (flags.drops_optimizer || flags.resets_iteration) {
    origin.progress.spike_detector = {};
    origin.progress.rollback_checkpoints.clear();
  }
}

/// Resumes from the newest undamaged checkpoint, if --load is a --save folder that has one. It
/// returns false with --load-tag or --finetune, which must not fall back to an older checkpoint.
bool resume_latest(World& world, const OriginFlags& flags, Origin& origin) {
  if (flags.load.empty() || flags.finetune || !flags.load_tag.empty()) return false;
  Recovery recovery;
  if (flags.verifies) {
    recovery = recover(world, flags.load, !flags.drops_optimizer);
  } else if (const std::optional<Path> latest = find_checkpoint(flags.load)) {
    recovery.checkpoint.emplace(*latest);
  }
  if (!recovery.checkpoint) return false;
  origin.damage = std::move(recovery.damage);
  for (const Damage& damage : origin.damage) note("warning: {}", damage.problem);
  if (!origin.damage.empty()) {
    note("warning: going on from {}, the newest checkpoint that is whole",
         recovery.checkpoint->folder().string());
  }
  origin.model = open_checkpoint(world, *recovery.checkpoint);
  resume(flags, *recovery.checkpoint, origin);
  return true;
}

void find_named_model(World& world, const OriginFlags& flags, Origin& origin) {
  if (const std::optional<Path> checkpoint = checkpoint_to_load(world, flags)) {
    origin.model = open_model(world, *checkpoint);
    if (!flags.finetune) resume(flags, Checkpoint(*checkpoint), origin);
  } else if (!flags.load.empty() && (flags.finetune || !is_same_place(flags.load, flags.save))) {
    origin.model = open_model(world, flags.load);  // A Hugging Face folder, or else refused.
  }
}

void find_model(World& world, const OriginFlags& flags, Origin& origin) {
  if (flags.resumes && flags.save.empty()) refuse("--resume needs --save");
  if (flags.resumes &&
      resume_latest(world, {.load = flags.save, .verifies = flags.verifies}, origin))
    return;
  if (!resume_latest(world, flags, origin)) find_named_model(world, flags, origin);
  if (flags.init_from.empty() || origin.resumed || origin.optimizer) return;
  if (origin.model) refuse("--init-from and --load both name weights to start from; give one");
  origin.model = open_model(world, flags.init_from, "--init-from");
}

void find_architecture(const OriginFlags& flags, Origin& origin) {
  if (flags.model_config.empty() || origin.resumed || origin.optimizer) return;
  if (origin.model) {
    refuse(
        "--model-config is for a new model, but {} has weights and an architecture of its own; "
        "give one",
        origin.model->folder.string());
  }
  const TokenizerSettings& tokenizer = flags.tokenizer;
  const bool names_tokenizer =
      !tokenizer.type.empty() || !tokenizer.model.empty() || !tokenizer.vocab_file.empty();
  origin.architecture = open_architecture(flags.model_config, !names_tokenizer);
}

}  // namespace

void add_origin_flags(Options& options, OriginFlags& flags) {
  options.section("Checkpoints", OnResume::kPerJob);
  options.add("--save", flags.save, "The folder for checkpoints. One is always saved at the end.");
  options.add("--load", flags.load,
              "Resumes from a --save folder or one checkpoint. The run's own --save folder may "
              "still be empty.");
  options.toggle(
      "--resume", flags.resumes,
      "Resumes from the --save folder if it holds a checkpoint. Flags such as --load and "
      "--finetune then apply only to the run's first job.");
  options.add("--load-tag", flags.load_tag, kLoadTagHelp);
  options.toggle("--exit-on-missing-checkpoint", flags.needs_checkpoint,
                 "Refuses a --load folder without a checkpoint even if it is the --save folder.");
  options.toggle("--finetune", flags.finetune,
                 "Takes only the weights from --load, and starts at iteration 0.");
  options.toggle("--no-load-optim", flags.drops_optimizer,
                 "Resumes at the checkpoint's iteration and place in the data, but starts the "
                 "optimizer, its schedule and the loss scale afresh.");
  options.toggle("--reset-iteration", flags.resets_iteration,
                 "Starts the iterations and the data at 0, but keeps the checkpoint's optimizer "
                 "and its place in the schedule.");
  options.add("--init-from", flags.init_from,
              "Starts with the architecture, weights and tokenizer of a Hugging Face folder, "
              "unless --load finds a checkpoint.");
  options.add("--model-config", flags.model_config,
              "Starts a new model with the architecture of a Hugging Face config.json, folder or "
              "cached name, unless --load finds a checkpoint.");
}

Origin find_origin(World& world, const OriginFlags& flags) {
  Origin origin;
  find_model(world, flags, origin);
  find_architecture(flags, origin);
  if (const SavedModel* described = origin.described()) {
    origin.tokenizer = choose_tokenizer(*described, flags.tokenizer);
    origin.vocabulary = described->config->vocabulary.size;
    if (flags.padded_vocabulary.value_or(origin.vocabulary) != origin.vocabulary)
      note("no effect with a loaded model, which has {} ids: --pad-vocab-size-to",
           origin.vocabulary);
    return origin;
  }
  origin.tokenizer = load_tokenizer(flags.tokenizer);
  if (!origin.tokenizer && !flags.tokenizer.vocab_size) {
    refuse(
        "the size of the vocabulary is needed: give --tokenizer-type with its files, "
        "--vocab-size, --model-config or --init-from");
  }
  origin.vocabulary = origin.tokenizer ? origin.tokenizer->size() : *flags.tokenizer.vocab_size;
  if (flags.padded_vocabulary.value_or(origin.vocabulary) < origin.vocabulary) {
    refuse("--pad-vocab-size-to {} must not be below the vocabulary of {}",
           *flags.padded_vocabulary, origin.vocabulary);
  }
  origin.vocabulary = flags.padded_vocabulary.value_or(origin.vocabulary);
  return origin;
}

void report_ignored_origin_flags(const Options& options, const Origin& origin) {
  if (!options.given("--load"))
    options.report_ignored({"--exit-on-missing-checkpoint"}, "without --load");
  if (!origin.model || options.given("--finetune")) {
    options.report_ignored({"--no-load-optim", "--reset-iteration"}, "when no run is resumed");
  }
}

void protect_saved_work(const OriginFlags& flags, const Origin& origin) {
  if (flags.save.empty()) return;
  if (origin.resumed && lies_in(origin.resumed->folder(), flags.save)) {
    if (const std::optional<Path> other = find_other_run(flags.save, *origin.resumed)) {
      refuse(
          "{} counts as another run than {}, and its saves must not replace or prune that run's; "
          "save to another folder than --save {}",
          origin.resumed->folder().string(), other->string(), flags.save.string());
    }
    return;
  }
  if (const std::optional<Path> checkpoint = find_checkpoint(flags.save)) {
    const char* restart = flags.finetune ? " and no --finetune" : " and no --reset-iteration";
    refuse(
        "--save {0} already holds the checkpoint {1}; resume it with --load {0}{2}, or save to "
        "another folder",
        flags.save.string(), checkpoint->string(),
        flags.finetune || flags.resets_iteration ? restart : "");
  }
}

}  // namespace megalith

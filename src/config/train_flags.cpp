#include "config/train_flags.h"

#include "config/foreign_flags.h"
#include "config/tokenizer_flags.h"
#include "config/world_flags.h"

namespace megalith {
namespace {

void add_step_flags(Options& options, TrainFlags& flags) {
  options.section("Run");
  add_batch_flags(options, flags.batch);
  options.add("--seed", flags.seed, kPositive,
              "Decides the initial weights, the order of the data and dropout.");
  add_precision_flags(options, flags.precision);
}

void add_checkpoint_flags(Options& options, TrainFlags& flags) {
  options.section("Checkpoints");
  options.add("--save", flags.origin.save,
              "The folder for checkpoints. One is always saved at the end.");
  options.add("--load", flags.origin.load,
              "Resumes from a --save folder or one checkpoint. The run's own --save folder may "
              "still be empty.");
  options.toggle("--finetune", flags.origin.finetune,
                 "Takes only the weights from --load, and starts at iteration 0.");
  options.add("--init-from", flags.origin.init_from,
              "Starts with the architecture, weights and tokenizer of a Hugging Face folder, "
              "unless --load finds a checkpoint.");
}

}  // namespace

void add_train_flags(Options& options, TrainFlags& flags) {
  add_step_flags(options, flags);
  add_model_flags(options, flags.model);
  add_data_flags(options, flags.data);
  add_tokenizer_flags(options, flags.origin.tokenizer);
  add_recipe_flags(options, flags.recipe);
  add_layout_flags(options, flags.layout);
  add_recompute_flags(options, flags.recompute);
  add_checkpoint_flags(options, flags);
  add_run_flags(options, flags.run);
  add_device_flags(options, flags.device);
  add_backend_flag(options, flags.backend);
  add_foreign_flags(options);
}

}  // namespace megalith

#include "config/flags/train.h"

#include "config/flags/files.h"
#include "config/flags/fp8.h"
#include "config/megatron/dialects.h"

namespace megalith {
namespace {

void add_step_flags(Options& options, TrainFlags& flags) {
  options.section("Run");
  add_batch_flags(options, flags.batch);
  options.add("--seed", flags.seed, kPositive,
              "The random seed for weight initialization, the data order and dropout.");
  add_precision_flags(options, flags.precision);
  options.alternatives({"--bf16", "--fp16"});
  add_fp8_flags(options, flags.fp8);
  add_sum_flags(options, flags.sums);
}

}  // namespace

void add_train_flags(Options& options, TrainFlags& flags) {
  options.inherit_by_default();
  add_step_flags(options, flags);
  add_model_flags(options, flags.model);
  add_data_flags(options, flags.data);
  add_curriculum_flags(options, flags.batch.curriculum);
  options.alternatives({"--seq-length", "--encoder-seq-length"});
  options.on_resume(OnResume::kPerJob, {"--allow-data-reorder"});
  add_tokenizer_flags(options, flags.origin.tokenizer);
  options.add("--pad-vocab-size-to", flags.origin.padded_vocabulary, kSize,
              "Gives a new model this many ids, even if its tokenizer has fewer. As in "
              "BigScience's fork, the added ones take part in the softmax.");
  options.alias("--padded-vocab-size", "--pad-vocab-size-to");
  add_recipe_flags(options, flags.recipe);
  add_distillation_flags(options, flags.distillation);
  add_layout_flags(options, flags.layout);
  add_recompute_flags(options, flags.recompute);
  add_origin_flags(options, flags.origin);
  add_run_flags(options, flags.run);
  add_device_flags(options, flags.device);
  options.toggle("--tune-gemms", flags.run.loop.tunes_gemms,
                 "On a GPU, autotunes each GEMM during the first step. Checkpoints store the "
                 "chosen algorithms, but a fresh run may choose differently.");
  add_backend_flag(options, flags.backend);
  add_timeout_flag(options, flags.timeout_minutes);
  options.on_resume(OnResume::kPerJob,
                    {"--device", "--threads", "--fast-attention", "--cuda-graphs", "--tune-gemms",
                     "--distributed-backend", "--distributed-timeout-minutes"});
  options.section("Megatron-LM's and BigScience's flags", OnResume::kTranslated);
  add_translated_flags(options);
  add_dialect_flag(options, flags);
  add_deepspeed_config_flags(options);
  add_unused_megatron_flags(options);
}

}  // namespace megalith

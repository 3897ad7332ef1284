// Tells a job of Megatron-LM from one of Megatron-DeepSpeed, where a flag that both have differs.
#include "config/megatron/dialects.h"

#include <memory>
#include <sstream>

#include "config/flags/train.h"

namespace megalith {
namespace {

enum class Dialect { kAuto, kMegatronDeepSpeed, kMegatronLm };

constexpr const char* kLmDefault = "the default of Megatron-LM";

/// The flags that only Megatron-LM has, and that are translated into ours.
constexpr const char* kTranslatedMegatronLmFlags =
    "--group-query-attention --num-query-groups --rotary-base --norm-epsilon --padded-vocab-size "
    "--fp8-format --fp8-recipe --lion-beta1 --lion-beta2 --lr-warmup-init --optimizer-cpu-offload "
    "--main-grads-dtype --main-params-dtype --exp-avg-dtype --exp-avg-sq-dtype "
    "--step-batch-size-schedule --dataloader-inter-document-masking --use-megatron-fsdp "
    "--use-custom-fsdp --use-torch-fsdp2 --data-parallel-sharding-strategy "
    "--num-virtual-stages-per-pipeline-rank --pretrained-checkpoint --ckpt-step "
    "--persistent-save-interval --save-retain-interval --profile-step-start --profile-step-end "
    "--check-weight-hash-across-dp-replicas-interval";

std::optional<std::string> first_typed(const Options& options,
                                       std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (options.was_typed(name)) return name;
  }
  return std::nullopt;
}

/// A flag that marks the job as Megatron-LM's. The names that our own flags took from it do not.
std::optional<std::string> megatron_lm_sign(const Options& options) {
  if (auto flag = typed_unused_megatron_lm_flag(options)) return flag;
  std::istringstream names(kTranslatedMegatronLmFlags);
  for (std::string name; names >> name;) {
    if (options.was_typed(name)) return name;
  }
  return std::nullopt;
}

std::optional<std::string> megatron_deepspeed_sign(const Options& options) {
  return first_typed(options, {"--deepspeed", "--expert-interval", "--mlp-type",
                               "--moe-train-capacity-factor", "--moe-eval-capacity-factor",
                               "--moe-min-capacity", "--disable-moe-token-dropping"});
}

bool has_word(const Options& options, const char* flag, std::string_view word) {
  return options.given(flag) && to_text(options.setting(flag).value) == word;
}

bool leaves_routing_open(const Options& options) {
  return options.given("--num-experts") && !has_word(options, "--num-experts", "1") &&
         !options.given("--topk") && !options.given("--moe-router-topk");
}

/// What this job has that the two programs read differently, or null.
const char* ambiguous_flag(const Options& options) {
  if (leaves_routing_open(options)) return "--num-experts";
  if (has_word(options, "--optimizer", "muon")) return "--optimizer muon";
  if (has_word(options, "--optimizer", "lion")) return "--optimizer lion";
  if (has_word(options, "--tokenizer-type", "NullTokenizer")) return "NullTokenizer";
  return nullptr;
}

void take_megatron_lm_meaning(Options& options, const std::string& sign) {
  if (leaves_routing_open(options)) {
    options.set_default("--moe-router-topk", "2", kLmDefault);
    note("{} is Megatron-LM's, so --num-experts has that program's defaults", sign);
  }
  if (has_word(options, "--optimizer", "muon")) {
    refuse(
        "{} is Megatron-LM's, whose --optimizer muon scales its updates differently and has other "
        "defaults; to use ours, which takes AdamW's learning rate, add --dialect "
        "megatron-deepspeed",
        sign);
  }
  if (has_word(options, "--optimizer", "lion")) {
    options.set_default("--adam-beta1", "0.95", kLmDefault);
    options.set_default("--adam-beta2", "0.98", kLmDefault);
  }
}

/// Megatron-LM's later versions count the end-of-document id in --vocab-size. Its earlier ones and
/// our `preprocess` add it, and only the user knows which of them wrote the token files.
void check_null_tokenizer(const TrainFlags& flags, const std::string& sign) {
  const std::string doubt = fmt::format(
      "{} is Megatron-LM's, whose NullTokenizer may count the end-of-document id in --vocab-size",
      sign);
  const EodRules& rules = flags.data.eod_rules;
  if (rules.mask_loss || rules.reset_attention || rules.reset_positions)
    refuse("{}; give --dialect megatron-lm if it does, or else --dialect megatron-deepspeed",
           doubt);
  note("{}; it is added here, unless you give --dialect megatron-lm", doubt);
}

void apply_dialect(Options& options, TrainFlags& flags, Dialect dialect) {
  const char* ambiguous = ambiguous_flag(options);
  if (ambiguous == nullptr)
    return options.report_ignored({"--dialect"}, "where both programs mean the same");
  const bool has_null_tokenizer = has_word(options, "--tokenizer-type", "NullTokenizer");
  if (dialect == Dialect::kMegatronLm) {
    std::optional<int64_t>& size = flags.origin.tokenizer.vocab_size;
    if (has_null_tokenizer && size > 1) --*size;
    return take_megatron_lm_meaning(options, "--dialect megatron-lm");
  }
  if (dialect == Dialect::kMegatronDeepSpeed) return flags.model.experts.megatron_lm_flag.clear();
  const std::optional<std::string> sign = megatron_lm_sign(options);
  if (!sign) return;
  if (const std::optional<std::string> other = megatron_deepspeed_sign(options)) {
    refuse(
        "{} is Megatron-LM's and {} is Megatron-DeepSpeed's, and the two read {} differently; give "
        "--dialect megatron-lm or --dialect megatron-deepspeed",
        *sign, *other, ambiguous);
  }
  take_megatron_lm_meaning(options, *sign);
  if (has_null_tokenizer) check_null_tokenizer(flags, *sign);
}

}  // namespace

void add_dialect_flag(Options& options, TrainFlags& flags) {
  const auto dialect = std::make_shared<Dialect>(Dialect::kAuto);
  options.choice("--dialect", *dialect,
                 {{"auto", Dialect::kAuto},
                  {"megatron-deepspeed", Dialect::kMegatronDeepSpeed},
                  {"megatron-lm", Dialect::kMegatronLm}},
                 "Whose meaning --num-experts, Muon, Lion and NullTokenizer have. auto is "
                 "megatron-lm if the job has a flag that only Megatron-LM has.");
  options.after_parsing(
      [dialect, &flags](Options& parsed) { apply_dialect(parsed, flags, *dialect); });
}

}  // namespace megalith

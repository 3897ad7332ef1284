// What describes a job: flags, DeepSpeed's JSON, data lists and splits.
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/json.h"
#include "config/job.h"
#include "config/megatron/data.h"
#include "fuzz/fuzz.h"
#include "train/settings_file.h"

namespace megalith::fuzz {
namespace {

constexpr const char* kSmallJob =
    "--num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 32 --vocab-size 100\n"
    "--micro-batch-size 2 --train-iters 10 --lr 1e-3 --data-path corpus\n";

/// All that `train` does with its flags before it opens the data, on four ranks.
void check_job(const Options::Words& arguments) {
  TrainFlags flags;
  Options options("train", "", "");
  add_train_flags(options, flags);
  try {
    options.parse(arguments);
  } catch (const HelpRequest&) {
    return;
  }
  World world(4);
  const Origin origin = find_origin(world, flags.origin);
  settings_text(effective_settings(options, origin, to_job(world, options, flags, origin)));
}

void read_flags(std::string_view input) {
  if (input.find('/') != std::string_view::npos) return;  // It could name any file.
  put({{"small", kSmallJob}, {"job", std::string(input)}});
  check_job({"@job"});
}

Inputs flag_seeds() {
  return {
      kSmallJob,
      "\xEF\xBB\xBF@small # comment\r\n--seed='7' \\\n --split \"9,1\" --save a\\ b --load 'a b'",
      ("@small --swiglu --normalization rmsnorm --use-rotary-position-embeddings --bf16 "
       "--num-key-value-heads 2 --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 "
       "--lr-decay-style cosine --lr-warmup-iters 2 --min-lr 0 --global-batch-size 8"),
      ("@small --global-batch-size 32 --data-order megatron "
       "--data-path 1 a 2 b --eval-iters 2 --eval-interval 5 --fp16 --zero-stage 3 "
       "--offload-optimizer cpu --checkpoint-activations --checkpoint-num-layers 2"),
      ("@small --num-experts 4 --topk 2 --moe-expert-parallel-size 2 --expert-interval 2 "
       "--optimizer muon --exit-interval 3 --exit-duration-in-mins 5"),
      ("@small --step-batch-size-schedule 0:8 1K:16 --curriculum-schedule fixed_root "
       "--curriculum-min-seq-length 8 --curriculum-iters 5 --no-train-iters --train-samples 99 "
       "--no-data-path --train-weighted-split-paths 't: 1 0:0.5 a, 2 0:1 b' --use-mcore-models"),
      ("@small --num-experts 4 --moe-router-load-balancing-type none seq_aux_loss "
       "--moe-aux-loss-coeff 0 0.1 --loss-scale-window 1e3 --muon-nesterov"),
      "@small --model bert --mask-prob 0.2 --optimizer lamb --lr-warmup-fraction 0.1",
      "@small --model t5 --decoder-seq-length 16 --ds-sequence-parallel-size 1"};
}

void read_deepspeed_json(std::string_view input) {
  put({{"small", kSmallJob}, {"ds.json", std::string(input)}});
  check_job({"@small", "--deepspeed", "--deepspeed_config", "ds.json"});
}

Inputs deepspeed_seeds() {
  return {R"({"train_batch_size": 16, "gradient_accumulation_steps": 2, "gradient_clipping": 1.0,
"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}, "steps_per_print": 1,
"fp16": {"enabled": true, "loss_scale": 0, "initial_scale_power": 12, "hysteresis": 2}})",
          R"(optimizer: {type: AdamW, params: {lr: "auto", betas: [0.9, 0.95], eps: 1e-8}}
scheduler: {type: WarmupDecayLR, params: {warmup_num_steps: 2, total_num_steps: 10}}
bf16: {enabled: true}, amp: {enabled: false}, csv_monitor: {enabled: true, output_path: out}
flops_profiler: {enabled: true, profile_step: 2}, wandb: {enabled: true, project: p})"};
}

/// Hjson must read plain JSON as the library does.
void read_hjson(std::string_view input) {
  Json plain;
  try {
    plain = parse_json(input, "the input");
  } catch (const InputError&) {
    plain = nullptr;
  }
  const Json loose = parse_hjson(input, "the input");
  // The library skips a byte-order mark.
  if (!plain.is_object() || !input.starts_with('{')) return;
  expect(loose == plain, "Hjson includes JSON");
}

Inputs hjson_seeds() {
  return {R"({"a": [1, -2.5e3, true, null, "\u00e9\n"], "b": {"c": {}}})",
          "# note\na: 'it\\'s' // note\r\nb: /path//x\n/* note */ c: [1\n2,],\xC2\xA0"};
}

void read_list_of_data(std::string_view input) {
  put("list", input);
  expect(!read_data_list("list").empty(), "a list that is accepted names a file");
}

Inputs data_list_seeds() {
  using namespace std::string_literals;
  return {"0.5 a web\r\n# note\n\n1e-3 \"b c\" books", "\xFF\xFE"s + "1\0 \0a\0\n\0"s};
}

/// The first line is --split, and the others are the words of --data-path.
void read_split_and_paths(std::string_view input) {
  DataFlags flags;
  std::istringstream lines{std::string(input)};
  std::getline(lines, flags.split);
  for (std::string word; std::getline(lines, word);) flags.paths.push_back(word);
  const SplitShares shares = to_data_settings(flags).split;
  int64_t end = 0;
  for (const Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    const Extent part = extent_of_split(shares, split, 1001);
    expect(part.first == end && part.count >= 0, "splits follow each other");
    end = part.end();
  }
  expect(end == 1001, "splits cover a file");
}

Inputs split_seeds() { return {"969, 30, 1\na\nb", "9/1\n0.3\na\n0.7\nb"}; }

}  // namespace

Subject setting_parsers() {
  return {{'f', read_flags, flag_seeds},
          {'d', read_deepspeed_json, deepspeed_seeds},
          {'h', read_hjson, hjson_seeds},
          {'l', read_list_of_data, data_list_seeds},
          {'s', read_split_and_paths, split_seeds}};
}

}  // namespace megalith::fuzz

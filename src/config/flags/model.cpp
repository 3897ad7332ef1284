#include "config/flags/model.h"

namespace megalith {
namespace {

void add_family_flags(Options& options, ModelFlags& flags) {
  options.choice<std::optional<Family>, Family>(
      "--model", flags.family,
      {{"gpt", Family::kGpt},
       {"bert", Family::kBert},
       {"t5", Family::kT5},
       {"bart", Family::kBart}},
      "The family; Llama is gpt with the flags below. Default: gpt.");
  options.toggle("--bert-no-binary-head", flags.no_sentence_head,
                 "No pooler, and no loss on pairs of sentences.");
  std::vector<std::pair<std::string, Form>> forms;
  for (const std::string& name : form_names())
    forms.emplace_back(name, static_cast<Form>(forms.size()));
  options.choice<std::optional<Form>, Form>(
      "--model-form", flags.form, forms,
      "Megatron's BERT, T5 and BART are made of GPT-2's parts. The original ones are those of the "
      "papers and of Hugging Face. Default: megatron, but original for bart.");
}

void add_size_flags(Options& options, ModelFlags& flags) {
  options.add("--num-layers", flags.layers, kPositive,
              "Transformer blocks; in T5 and BART, of each stack.");
  options.add("--encoder-num-layers", flags.encoder_layers, kPositive, "The same as --num-layers.");
  options.add("--decoder-num-layers", flags.decoder_layers, kPositive,
              "For T5 and BART. Default: as many as the encoder has.");
  options.add("--hidden-size", flags.hidden, kPositive, "The model's width.");
  options.add("--num-attention-heads", flags.heads, kPositive, "Query heads.");
  options.add("--num-key-value-heads", flags.key_value_heads, kPositive,
              "Key/value heads, which must divide the query heads. Default: as many.");
  options.add("--kv-channels", flags.head_size, kPositive,
              "The size of a head. Default: the width over the heads.");
  options.add("--ffn-hidden-size", flags.mlp_width, kPositive,
              "The MLP's width. Default: 4 times the model's; with --swiglu, 8/3 times, rounded "
              "down to a multiple of 64.");
  options.add("--make-vocab-size-divisible-by", flags.vocabulary_multiple, kPositive,
              "Pads the vocabulary for speed; padding never changes a loss. Default: 128.");
}

void add_position_flags(Options& options, ModelFlags& flags) {
  options.add("--max-position-embeddings", flags.max_positions, kPositive,
              "The longest sequence that the model takes. Default: --seq-length.");
  options.toggle("--use-rotary-position-embeddings", flags.rotary,
                 "Rotary positions in place of a learned table.");
  options.add("--rotary-position-embeddings-theta", flags.rotary_base, {},
              "The rotary base. Default: 10000.");
  options.add("--rotary-percent", flags.rotary_fraction, {},
              "The share of a head that turns. Default: 1.");
  std::vector<std::pair<std::string, RotaryAngles>> angles;
  for (const std::string& name : rotary_angle_names())
    angles.emplace_back(name, static_cast<RotaryAngles>(angles.size()));
  options.choice<std::optional<RotaryAngles>, RotaryAngles>(
      "--rotary-angles", flags.rotary_angles, angles,
      "All but exact repeat the arithmetic of some version of Megatron-DeepSpeed. Default: those "
      "of the loaded model, or else exact.");
  options.toggle("--use-rope-scaling", flags.rotary_scaling, "Llama 3's rotary scaling.");
  options.add("--rope-scaling-factor", flags.rotary_scaling_factor, {}, "Its factor. Default: 8.");
  options.toggle("--no-position-embedding", flags.no_position_table, "No learned position table.");
  options.add("--relative-attention-num-buckets", flags.relative_buckets, kPositive,
              "The distances that the original T5 tells apart. Default: 32.");
  options.add("--relative-attention-max-distance", flags.relative_distance, kPositive,
              "From here on they are all the same. Default: 128.");
  options.add("--sliding-window", flags.window, kPositive,
              "A token sees only this many, itself included, as in Mistral.");
}

void add_block_flags(Options& options, ModelFlags& flags) {
  options.choice<std::optional<NormKind>, NormKind>(
      "--normalization", flags.norm, {{"layernorm", NormKind::kLayer}, {"rmsnorm", NormKind::kRms}},
      "Default: layernorm.");
  options.add("--layernorm-epsilon", flags.norm_epsilon, {}, "For either norm. Default: 1e-05.");
  options.toggle("--apply-residual-connection-post-layernorm", flags.normed_residual,
                 "Adds each branch to its norm's output instead of to its input.");
  options.toggle("--qk-layernorm", flags.head_norms, "A norm on each query and key, as in Qwen3.");
  options.toggle("--swiglu", flags.swiglu, "A gated MLP with SiLU.");
  options.toggle("--geglu", flags.geglu, "A gated MLP with GELU, as in T5 1.1.");
  options.toggle("--relu", flags.relu, "ReLU in place of GELU; the default of the original T5.");
  options.toggle("--squared-relu", flags.squared_relu, "Squared ReLU in place of GELU.");
  options.toggle("--no-bias-gelu-fusion", flags.unfused_gelu,
                 "As in Megatron, the exact GELU in place of the tanh form.");
  options.toggle(
      "--disable-bias-linear", flags.no_biases,
      "No biases in attention and the MLP. As in Megatron, it also selects the exact GELU.");
  options.toggle("--add-qkv-bias", flags.qkv_biases,
                 "Keeps the biases of queries, keys and values, as in Qwen2.");
  options.toggle("--openai-gelu", flags.openai_gelu,
                 "The tanh form of GELU, despite those two flags.");
  options.toggle("--untie-embeddings-and-output-weights", flags.untied,
                 "Gives the head its own matrix.");
  options.add("--hidden-dropout", flags.hidden_dropout, {},
              "On the embeddings and each residual branch. Default: 0.1.");
  options.add("--attention-dropout", flags.attention_dropout, {},
              "On attention's probabilities. Default: 0.1.");
  options.add("--init-method-std", flags.start_deviation, kNotNegative,
              "The standard deviation of the initial weights. Default: 0.02.");
  options.toggle("--no-adjust-init-range", flags.even_start,
                 "The matrices that write to the residual stream start like the others, not "
                 "smaller by the root of twice the layers. So they do in the original forms.");
}

void add_fused_layer_flags(Options& options) {
  options.no_effect("--deepspeed_transformer_kernel", false, "the kernels are always fused.");
  for (const char* flag : {"--gelu_checkpoint", "--attention_dropout_checkpoint"})
    options.no_effect(flag, false, "that value is always computed again, and never kept.");
  options.no_effect("--normalize_invertible", false,
                    "a norm keeps its input; see --recompute-granularity.");
  options.no_effect("--stochastic_mode", false, "runs repeat bit for bit; see --fast-attention.");
}

}  // namespace

void add_model_flags(Options& options, ModelFlags& flags) {
  options.section("Model (a loaded model gives its own architecture)", OnResume::kChecked);
  add_family_flags(options, flags);
  add_size_flags(options, flags);
  add_position_flags(options, flags);
  add_block_flags(options, flags);
  add_fused_layer_flags(options);
  options.no_effect("--apply-layernorm-1p", false,
                    "gains never decay, so it only changes how they are stored.");
  options.no_effect("--pipeline-model-parallel-split-rank", true,
                    "the blocks of both stacks are dealt evenly to the stages.");
  add_expert_flags(options, flags.experts);
}

void report_ignored_model_flags(const Options& options, const ModelSettings& model) {
  if (model.positions != Positions::kRotary) {
    options.report_ignored({"--rotary-position-embeddings-theta", "--rotary-percent",
                            "--rotary-angles", "--use-rope-scaling", "--rope-scaling-factor"},
                           "without --use-rotary-position-embeddings");
  }
  if (model.positions != Positions::kRelative) {
    options.report_ignored(
        {"--relative-attention-num-buckets", "--relative-attention-max-distance"},
        "without --model t5 --model-form original");
  }
  if (model.family != Family::kBert)
    options.report_ignored({"--bert-no-binary-head"}, "without --model bert");
  if (model.family == Family::kGpt && model.form == Form::kMegatron)
    options.report_ignored({"--model-form"}, "with --model gpt");
  if (!model.has_two_stacks())
    options.report_ignored({"--decoder-num-layers"}, "without --model t5 or bart");
  if (model.is_post_norm())
    options.report_ignored({"--apply-residual-connection-post-layernorm"},
                           "where the norm follows the sum");
  report_ignored_expert_flags(options, model.experts);
}

ModelTask task_of(const ModelFlags& flags, const ModelSettings* saved) {
  const Family family = flags.family.value_or(saved != nullptr ? saved->family : Family::kGpt);
  const bool has_head = saved != nullptr ? saved->has_sentence_head : family == Family::kBert;
  return {family, has_head && !flags.no_sentence_head};
}

}  // namespace megalith

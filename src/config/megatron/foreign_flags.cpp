#include "config/flags/train.h"

#include <sstream>

namespace megalith {
namespace {

struct FlagGroup {
  const char* reason;
  const char* flags;  ///< Separated by spaces. One that takes a value ends with "=".
};

constexpr FlagGroup kWithoutEffect[] = {
    {"FlashAttention and fused kernels are always used.",
     "--use-flash-attn --use-flash-attn-v1 --use-flash-attn-v2 --use-flash-attn-triton "
     "--use-flash-attn-builder --no-masked-softmax-fusion --no-bias-dropout-fusion "
     "--no-gradient-accumulation-fusion --no-persist-layer-norm --disable-mem-efficient-ln "
     "--use-tutel --cpu_torch_adam --ds_fused_adam --transformer-impl="},
    {"softmax, the loss and gradient accumulation are always in fp32.",
     "--no-query-key-layer-scaling --attention-softmax-in-fp32 --fp16-lm-cross-entropy "
     "--accumulate-allreduce-grads-in-fp32"},
    {"activations always have the compute type.",
     "--fp32-residual-connection --embedding-weights-in-fp32"},
    {"it tunes PyTorch or DeepSpeed internals.",
     "--DDP-impl= --local_rank= --local-rank= --zero-reduce-scatter "
     "--zero-contigious-gradients --zero-reduce-bucket-size= --zero-allgather-bucket-size= "
     "--no-scatter-gather-tensors-in-pipeline "
     "--no-contiguous-buffers-in-local-ddp --use-cpu-initialization "
     "--empty-unused-memory-level= --deepspeed-activation-checkpointing --synchronize-each-layer "
     "--profile-backward --use-pin-memory --remote-device= --multiprocessing-context= "
     "--trust-remote-code --create-moe-param-group --schedulefree-for-each --deepspeed_mpi "
     "--use-ring-exchange-p2p --lazy-mpu-init= --use-mics --force-ds-sequence-parallel "
     "--scattered-embeddings --split-transformers --memory-centric-tiled-linear --tile-factor= "
     "--no-initialization --no-barrier-with-level-1-timing"},
    {"tensor-parallel collectives overlap with GEMMs by default; see --tp-comm-overlap-chunks.",
     "--tp-comm-overlap --tp-comm-overlap-cfg= --tp-comm-overlap-rs-dgrad "
     "--tp-comm-bootstrap-backend= --disable-tp-comm-overlap-ag --disable-tp-comm-overlap-rs "
     "--disable-tp-comm-bulk-dgrad --disable-tp-comm-bulk-wgrad --disable-tp-comm-split-ag "
     "--disable-tp-comm-split-rs --no-async-tensor-model-parallel-allreduce"},
    {"pipeline receives are always posted ahead; see --enable-eager-1f1b.",
     "--overlap-p2p-communication --no-overlap-p2p-communication "
     "--overlap-p2p-communication-warmup-flush"},
    {"ZeRO's gathers and the gradients' reductions always overlap with the passes.",
     "--overlap-grad-reduce --overlap-param-gather --overlap-param-gather-with-optimizer-step "
     "--no-align-grad-reduce --no-align-param-gather"},
    {"there is no PyTorch profiler; see --profile and --profile-file.", "--trace-dir="},
    {"all activations already come from one memory pool.", "--contigious-checkpointing"},
    {"blocks are split evenly across pipeline stages, and no schedule changes a result.",
     "--standalone-embedding-stage --enable-zbh1-exact-semantics"},
    {"Megatron's GPT does not read it either.",
     "--adjust-word-embedding-init --word-embedding-init-std="},
    {"the random number generator is counter-based and has no state.",
     "--no-save-rng --no-load-rng"},
    {"any checkpoint loads on any layout, and stores its own model configuration.",
     "--universal-checkpoint --use-checkpoint-args"},
    {"the data loader always continues into the next epoch.", "--repeated-dataloader"},
};

constexpr FlagGroup kRefused[] = {
    {"use --micro-batch-size", "--batch-size"},
    {"use --lr-warmup-fraction", "--warmup"},
    {"use --recompute-granularity full and --recompute-method", "--activations-checkpoint-method"},
    {"use --recompute-num-layers", "--activations-checkpoint-num-layers"},
    {"use --train-range-to-skip", "--train-iters-to-skip"},
    {"use --num-experts", "--num-experts-switch"},
    {"use --override-opt_param-scheduler or --no-load-optim", "--no-load-lr-state"},
    {"use megalith generate, megalith eval or --skip-train", "--inference --ds-inference"},
    {"this is a launcher's flag; start the ranks with mpiexec, srun or megalith launch",
     "--nproc_per_node --nnodes --node_rank --master_addr --master_port --hostfile --num_nodes "
     "--num_gpus --launcher --force_multi"},
    {"distillation is not supported",
     "--mos --kd --kd-alpha-ce --kd-beta-ce --kd-temp --load-teacher --num-layers-teacher "
     "--hidden-size-teacher --num-attention-heads-teacher --num-experts-teacher"},
    {"this is not supported",
     "--random-ltd --data-efficiency-curriculum-learning --data-parallel-random-init "
     "--onnx-safe --adlr-autoresume --retro-add-retriever --vision-pretraining --train-idx-path "
     "--train-desc-path --train-doc-idx-path --train-sample-idx-path --train-shuffle-idx-path "
     "--init-method-xavier-uniform"},
};

template <class Add>
void for_flags(const FlagGroup& group, const Add& add) {
  std::istringstream words(group.flags);
  for (std::string flag; words >> flag;) add(flag.substr(0, flag.find('=')), flag.ends_with('='));
}

}  // namespace

void add_unused_megatron_flags(Options& options) {
  options.section("Accepted from Megatron-DeepSpeed");
  for (const FlagGroup& group : kWithoutEffect) {
    for_flags(group, [&](const std::string& flag, bool takes_value) {
      options.no_effect(flag, takes_value, group.reason);
    });
  }
  for (const FlagGroup& group : kRefused) {
    for_flags(group, [&](const std::string& flag, bool) { options.refused(flag, group.reason); });
  }
}

}  // namespace megalith

#include "config/foreign_flags.h"

#include <sstream>

namespace megalith {
namespace {

struct Group {
  const char* reason;
  const char* flags;  ///< Separated by spaces. One that takes a value ends with "=".
};

constexpr Group kWithoutEffect[] = {
    {"the kernels are always fused.",
     "--use-flash-attn --use-flash-attn-v1 --use-flash-attn-v2 --use-flash-attn-triton "
     "--use-flash-attn-builder --no-masked-softmax-fusion --no-bias-dropout-fusion "
     "--no-gradient-accumulation-fusion --no-persist-layer-norm --disable-mem-efficient-ln "
     "--use-tutel --cpu_torch_adam --ds_fused_adam --transformer-impl="},
    {"softmax and gradient sums are always in fp32.",
     "--no-query-key-layer-scaling --attention-softmax-in-fp32 "
     "--accumulate-allreduce-grads-in-fp32"},
    {"it tunes PyTorch's or DeepSpeed's plumbing.",
     "--distributed-timeout-minutes= --DDP-impl= --local_rank= --local-rank= --zero-reduce-scatter "
     "--zero-contigious-gradients --zero-reduce-bucket-size= --zero-allgather-bucket-size= "
     "--no-async-tensor-model-parallel-allreduce --no-scatter-gather-tensors-in-pipeline "
     "--no-contiguous-buffers-in-local-ddp --overlap-p2p-communication --use-cpu-initialization "
     "--empty-unused-memory-level= --deepspeed-activation-checkpointing --synchronize-each-layer "
     "--profile-backward --use-pin-memory --remote-device= --multiprocessing-context= "
     "--trust-remote-code --create-moe-param-group --trace-dir= --schedulefree-for-each"},
    {"what recomputation keeps stays on the device; --sequence-parallel shards it.",
     "--partition-activations --distribute-saved-activations --checkpoint-in-cpu "
     "--contigious-checkpointing"},
    {"there are no timers and no TensorBoard files.",
     "--timing-log-level= --timing-log-option= --tensorboard-log-interval= "
     "--tensorboard-queue-size= --log-timers-to-tensorboard --log-batch-size-to-tensorboard "
     "--log-validation-ppl-to-tensorboard --log-optimizer-states-to-tensorboard "
     "--log-memory-to-tensorboard --log-world-size-to-tensorboard"},
    {"Megatron's GPT does not read it either.",
     "--adjust-word-embedding-init --word-embedding-init-std="},
    {"random numbers have no state to store.", "--no-save-rng --no-load-rng"},
};

constexpr Group kRefused[] = {
    {"use --micro-batch-size", "--batch-size"},
    {"use --lr-warmup-fraction", "--warmup"},
    {"DeepSpeed's JSON is not built; give its settings as flags", "--deepspeed --deepspeed_config"},
    {"this is not built",
     "--lr-decay-tokens "
     "--lr-warmup-tokens --data-file-list --train-data-path --valid-data-path "
     "--test-data-path --num-experts --fp8 --cpu-optimizer --offload-optimizer --offload-param "
     "--tensorboard-dir --wandb-project --exit-signal-handler "
     "--kill-switch-file --no-load-optim --no-save-optim"},
};

template <class Add>
void for_flags(const Group& group, const Add& add) {
  std::istringstream words(group.flags);
  for (std::string flag; words >> flag;) add(flag.substr(0, flag.find('=')), flag.ends_with('='));
}

}  // namespace

void add_foreign_flags(Options& options) {
  options.section("Accepted from Megatron-DeepSpeed");
  for (const Group& group : kWithoutEffect) {
    for_flags(group, [&](const std::string& flag, bool takes_value) {
      if (!options.has(flag)) options.no_effect(flag, takes_value, group.reason);
    });
  }
  for (const Group& group : kRefused) {
    for_flags(group, [&](const std::string& flag, bool) {
      if (!options.has(flag)) options.refused(flag, group.reason);
    });
  }
}

}  // namespace megalith

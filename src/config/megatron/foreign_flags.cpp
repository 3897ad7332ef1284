// The flags of other programs that have no effect here, and those that are refused.
#include "config/megatron/dialects.h"

#include <sstream>

namespace megalith {
namespace {

struct FlagGroup {
  const char* reason;
  /// Separated by spaces. One that takes a value ends with "=", and a list with "...". A refused
  /// one that ends with "*" stands for a family.
  const char* flags;
};

/// Of Megatron-DeepSpeed and its forks, and those that Megatron-LM shares with them.
constexpr FlagGroup kWithoutEffect[] = {
    {"FlashAttention and fused kernels are always used.",
     "--use-flash-attn --use-flash-attn-v1 --use-flash-attn-v2 --use-flash-attn-triton "
     "--use-flash-attn-builder --no-masked-softmax-fusion --no-bias-dropout-fusion "
     "--no-gradient-accumulation-fusion --no-persist-layer-norm --disable-mem-efficient-ln "
     "--use-tutel --cpu_torch_adam --ds_fused_adam --transformer-impl= "
     "--abort-on-unmet-fused-kernel-constraints --no-layer-norm-fusion --no-optimizer-fusion"},
    {"softmax, the loss and gradient accumulation are always in fp32.",
     "--no-query-key-layer-scaling --attention-softmax-in-fp32 --fp16-lm-cross-entropy "
     "--accumulate-allreduce-grads-in-fp32"},
    {"activations always have the compute type.",
     "--fp32-residual-connection --embedding-weights-in-fp32"},
    {"it tunes PyTorch or DeepSpeed internals.",
     "--DDP-impl= --local_rank= --local-rank= --zero-reduce-scatter "
     "--zero-contigious-gradients --zero-reduce-bucket-size= --zero-allgather-bucket-size= "
     "--no-scatter-gather-tensors-in-pipeline --use-contiguous-buffers-in-ddp "
     "--no-contiguous-buffers-in-local-ddp --use-cpu-initialization "
     "--empty-unused-memory-level= --deepspeed-activation-checkpointing --synchronize-each-layer "
     "--profile-backward --use-pin-memory --remote-device= --multiprocessing-context= "
     "--trust-remote-code --create-moe-param-group --schedulefree-for-each --deepspeed_mpi "
     "--use-ring-exchange-p2p --lazy-mpu-init --use-mics --force-ds-sequence-parallel "
     "--scattered-embeddings --split-transformers --memory-centric-tiled-linear --tile-factor= "
     "--no-initialization --no-barrier-with-level-1-timing --return-data-index "
     "--valid-num-workers= --ds-sequence-parallel-overlap-comm"},
    {"tensor-parallel collectives overlap with GEMMs by default; see --tp-comm-overlap-chunks.",
     "--no-async-tensor-model-parallel-allreduce"},
    {"pipeline receives are always posted ahead; see --enable-eager-1f1b.",
     "--overlap-p2p-communication"},
    {"there is no PyTorch profiler; see --profile and --profile-file.",
     "--trace-dir= --profile-ranks..."},
    {"all activations already come from one memory pool.", "--contigious-checkpointing"},
    {"blocks are split evenly across pipeline stages, and no schedule changes a result.",
     "--standalone-embedding-stage --enable-zbh1-exact-semantics --pp-partition-method="},
    {"Megatron's GPT does not read it either.",
     "--adjust-word-embedding-init --word-embedding-init-std="},
    {"the random number generator is counter-based and has no state.",
     "--no-save-rng --no-load-rng"},
    {"any checkpoint loads on any layout, and stores its own model configuration.",
     "--universal-checkpoint --use-checkpoint-args"},
    {"the data loader always continues into the next epoch.", "--repeated-dataloader"},
    {"replicas never drift apart; --audit-interval checks that.",
     "--sync-tp-duplicated-parameters"},
    {"the log has one level, and the metrics file holds all that is measured.",
     "--log-level= --log-level-replica= --log-path= --codecarbon-dir="},
    {"the curriculum of the JSON's data_efficiency section applies without it.",
     "--data-efficiency-curriculum-learning"},
    {"it belongs to an optimizer or a feature that is refused.",
     "--dshampooadamw-max-preconditioner-dim= --dshampooadamw-precondition-freq= "
     "--dshampooadamw-use-decoupled-weight-decay= --dshampooadamw-eps= "
     "--adlr-autoresume-interval="},
};

/// Those that only Megatron-LM has, and which therefore mark a job as one of that program.
constexpr FlagGroup kMegatronLmWithoutEffect[] = {
    {"it chooses among Megatron-LM's implementations.",
     "--use-mcore-models --use-legacy-models --enable-experimental --attention-backend= "
     "--flash-attention-version= --cross-entropy-loss-fusion --cross-entropy-fusion-impl= "
     "--no-bias-swiglu-fusion --no-rope-fusion --fused-residual-rmsnorm --mla-down-proj-fusion "
     "--use-fused-weighted-squared-relu --use-transformer-engine-op-fuser --use-te-activation-func "
     "--use-grouped-gemm-for-dense-mlp --mlp-chunks-for-training= --disable-jit-fuser "
     "--no-clone-scatter-output-in-embedding --disable-clone-scatter-output-in-embedding "
     "--init-model-with-meta-device --te-rng-tracker --use-precision-aware-optimizer "
     "--moe-grouped-gemm --moe-use-legacy-grouped-gemm --moe-permute-fusion --moe-router-fusion "
     "--moe-shared-expert-overlap --use-grouped-gemm-for-shared-expert --moe-single-grouped-weight "
     "--moe-single-grouped-bias --moe-mlp-glu-interleave-size= "
     "--moe-shared-expert-glu-interleave-size= --moe-router-padding-for-fp8 "
     "--moe-router-padding-for-quantization"},
    {"it tunes Python, PyTorch or NCCL.",
     "--manual-gc --manual-gc-interval= --no-manual-gc-eval --disable-manual-gc-eval "
     "--train-sync-interval= --disable-gloo-process-groups --nccl-communicator-config-path= "
     "--pipeline-model-parallel-comm-backend= --use-tp-pp-dp-mapping --use-sharp "
     "--sharp-enabled-group= --high-priority-stream-groups... --high-priority-a2a-comm-stream "
     "--use-nccl-ub --disable-symmetric-registration --symmetric-ar-type= "
     "--create-all-gather-group --disable-msc"},
    {"the host already enqueues a whole step ahead of the GPU.",
     "--enable-cuda-graph --external-cuda-graph --cuda-graph-impl= --cuda-graph-scope... "
     "--cuda-graph-modules... --cuda-graph-warmup-steps= --optimizer-cuda-graph "
     "--cuda-graph-use-single-mempool"},
    {"softmax, the router's logits and the sums of GEMMs are always in fp32.",
     "--apply-query-key-layer-scaling --moe-router-dtype= --disable-bf16-reduced-precision-matmul"},
    {"the loss is always a mean over the targets of the global batch.",
     "--calculate-per-token-loss"},
    {"runs always repeat bit for bit; see --fast-attention and --reproducible-sums.",
     "--deterministic-mode --batch-invariant-mode"},
    {"weights are kept and gathered in bf16 under --fp8.",
     "--fp8-param-gather --keep-fp8-transpose-cache --reuse-grad-buf-for-mxfp8-param-ag "
     "--keep-fp8-transpose-cache-when-using-custom-fsdp"},
    {"it is the default, or follows from other flags.",
     "--yarn-correction-range-round-to-int --mup-width-mult= --no-pad-vocab-size "
     "--disable-pad-vocab-size --renormalize-blend-weights"},
    {"a global batch that does not divide among the ranks is always refused.",
     "--decrease-batch-size-if-needed"},
    {"tensor-parallel collectives overlap with GEMMs by default; see --tp-comm-overlap-chunks.",
     "--tp-comm-overlap --tp-comm-overlap-cfg= --tp-comm-overlap-rs-dgrad "
     "--tp-comm-bootstrap-backend= --disable-tp-comm-overlap-ag --disable-tp-comm-overlap-rs "
     "--disable-tp-comm-bulk-dgrad --disable-tp-comm-bulk-wgrad --disable-tp-comm-split-ag "
     "--disable-tp-comm-split-rs --no-tp-comm-overlap-ag --no-tp-comm-overlap-rs "
     "--no-tp-comm-bulk-dgrad --no-tp-comm-bulk-wgrad --no-tp-comm-split-ag "
     "--no-tp-comm-split-rs"},
    {"pipeline receives are always posted ahead; see --enable-eager-1f1b.",
     "--no-overlap-p2p-communication --overlap-p2p-communication-warmup-flush"},
    {"blocks are split evenly across pipeline stages, and no schedule changes a result.",
     "--decoder-first-pipeline-num-layers= --decoder-last-pipeline-num-layers= "
     "--pipeline-model-parallel-layout= --account-for-embedding-in-pipeline-split "
     "--account-for-loss-in-pipeline-split --microbatch-group-size-per-virtual-pipeline-stage= "
     "--mtp-standalone --defer-embedding-wgrad-compute --wgrad-deferral-limit= "
     "--delay-wgrad-compute --encoder-pipeline-model-parallel-size= "
     "--encoder-tensor-model-parallel-size="},
    {"ZeRO's gathers and the gradients' reductions always overlap with the passes.",
     "--overlap-grad-reduce --overlap-param-gather --overlap-param-gather-with-optimizer-step "
     "--no-align-grad-reduce --disable-align-grad-reduce --no-align-param-gather "
     "--no-delay-grad-reduce --delay-param-gather "
     "--ddp-num-buckets= --ddp-bucket-size= --ddp-pad-buckets-for-high-nccl-busbw "
     "--ddp-average-in-collective --ddp-reduce-scatter-with-fp32-accumulation "
     "--ddp-param-name-patterns-for-fp32-local-accumulation... --no-gradient-reduce-div-fusion"},
    {"--zero-stage and --zero-shard-size alone decide how weights are sharded.",
     "--num-distributed-optimizer-instances= --outer-dp-sharding-strategy= "
     "--enable-full-sharding-in-hsdp --tensor-parallel-num-weight-shards= "
     "--expert-tensor-parallel-num-weight-shards= --no-use-layer-wise-param-layout "
     "--fsdp-double-buffer --fsdp-manual-registration --fsdp-db-use-persist-buf-on-alloc-fail "
     "--suggested-communication-unit-size= --torch-fsdp2-no-reshard-after-forward "
     "--megatron-fsdp-enable-fine-grained-param-gather --megatron-fsdp-max-pool-double-buffer"},
    {"each sequence is split evenly over all of --context-parallel-size.",
     "--hybrid-context-parallel --max-seqlen-per-dp-cp-rank="},
    {"tokens always travel by all-to-all, and tensor parallelism always splits the experts.",
     "--moe-token-dispatcher-type= --expert-tensor-parallel-size= --moe-extended-tp "
     "--moe-enable-deepep --moe-flex-dispatcher-backend= --moe-flex-dispatcher-num-sms= "
     "--moe-deepep-num-sms= --moe-hybridep-num-sms= --moe-hybridep-num-sms-preprocessing= "
     "--moe-hybridep-num-blocks-permute= --moe-hybridep-num-blocks-unpermute= "
     "--moe-hybridep-pad-uneven-dispatch-inputs --moe-permute-fusion-into-hybridep "
     "--moe-ncclep-static-shape --moe-ncclep-zero-copy --overlap-moe-expert-parallel-comm "
     "--overlap-dispatch-backward-with-experts-wgrad --ep-overlap-early-attn-memory-release"},
    {"to save the memory of activations, see --recompute-granularity and --checkpoint-in-cpu.",
     "--recompute-modules... --moe-layer-recompute --cpu-offloading-num-layers= "
     "--cpu-offloading-retain-pinned-cpu-buffers --fine-grained-activation-offloading "
     "--offload-modules... --min-offloaded-tensor-size= --activation-offload-fraction= "
     "--delay-offload-until-cuda-graph --delta-offload-bytes-across-pp-ranks= "
     "--fine-grained-offloading-max-inflight-offloads= --moe-paged-stash "
     "--moe-paged-stash-page-size= --moe-paged-stash-buffer-size-factor-cuda= "
     "--moe-paged-stash-buffer-size-factor-cpu="},
    {"an offloaded optimizer is offloaded whole, and its copies are always pinned and overlapped.",
     "--optimizer-offload-fraction= --use-torch-optimizer-for-cpu-offload "
     "--overlap-cpu-optimizer-d2h-h2d --no-pin-cpu-grads --no-pin-cpu-params"},
    {"checkpoints have one format, which all ranks write in parallel and with checksums.",
     "--ckpt-format= --use-dist-ckpt --dist-ckpt-format= --auto-detect-ckpt-format "
     "--dist-ckpt-workers= --dist-ckpt-strictness= --dist-ckpt-save-pre-mcore-014 "
     "--dist-ckpt-optim-fully-reshardable --distrib-optim-fully-reshardable-mem-efficient "
     "--ckpt-fully-parallel-save --no-ckpt-fully-parallel-save --ckpt-fully-parallel-load "
     "--ckpt-fully-parallel-load-exchange-algo= --ckpt-fully-parallel-save-process-group= "
     "--ckpt-fully-parallel-load-process-group= --ckpt-assume-constant-structure "
     "--no-ckpt-load-validate-sharding-integrity --disable-ckpt-load-validate-sharding-integrity "
     "--no-strict-fsdp-dtensor-load --disable-strict-fsdp-dtensor-load --no-stream-ckpt-dequant "
     "--disable-stream-ckpt-dequant --verify-integrity --async-strategy= "
     "--use-persistent-ckpt-worker --async-ckpt-cpu-priority= --async-ckpt-io-priority= "
     "--async-ckpt-use-cpu-shm --load-main-params-from-ckpt --use-mp-args-from-checkpoint-args "
     "--no-use-tokenizer-model-from-checkpoint-args "
     "--disable-use-tokenizer-model-from-checkpoint-args"},
    {"token files are always memory-mapped, and the sample order needs no index files.",
     "--no-mmap-bin-files --no-create-attention-mask-in-dataloader --num-dataset-builder-threads= "
     "--dataloader-fast-cache-load --dataloader-defer-npy-index-mmap --per-dataset-sequences-path= "
     "--mid-level-dataset-surplus="},
    {"training reads ids that are already tokenized, and takes none of them for padding.",
     "--allow-ambiguous-pad-tokens --tokenizer-metadata= --tokenizer-hf-no-use-fast "
     "--tokenizer-hf-no-include-special-tokens --tokenizer-sentencepiece-legacy --legacy-tokenizer "
     "--no-tokenizer-sentencepiece-ignore-extra-whitespaces "
     "--disable-tokenizer-sentencepiece-ignore-extra-whitespaces"},
    {"each validation has --eval-iters global batches, and also scores each corpus on its own.",
     "--eval-global-batch-size= --start-eval-at-iter= --full-validation --multiple-validation-sets "
     "--validation-set-names..."},
    {"a step whose gradient is not finite is always skipped; see also --spike-loss-factor.",
     "--no-check-for-nan-in-loss-and-grad --check-for-large-grads --check-for-spiky-loss "
     "--rerun-mode= --result-rejected-tracker-filename= --test-mode"},
    {"SIGTERM, SIGUSR1 and Ctrl-C always make the run save and stop.",
     "--exit-signal= --exit-signal-handler-for-dataloader --exit-signal-handler-for-training"},
    {"a watchdog always looks for ranks that hang; see --distributed-timeout-minutes.",
     "--enable-ft-package --calc-ft-timeouts --ft-num-warmup-iters= "
     "--distributed-timeout-seconds-after-init= --flight-recorder-dump-path= "
     "--flight-recorder-trace-buffer-size= --flight-recorder-include-stack-trace "
     "--no-flight-recorder-dump-on-timeout --disable-flight-recorder-dump-on-timeout "
     "--no-flight-recorder-include-only-active --disable-flight-recorder-include-only-active "
     "--no-flight-recorder-extra-dump-on-exec --disable-flight-recorder-extra-dump-on-exec"},
    {"--timing-log-level 1 names the slowest rank.",
     "--log-straggler --straggler-ctrlr-port= --straggler-minmax-count= "
     "--disable-straggler-on-startup --gpu-sniff-test-interval="},
    {"the log has one level, and the metrics file holds all that is measured.",
     "--log-throughput --log-progress --log-energy --log-memory-interval= --log-device-memory-used "
     "--log-max-attention-logit --logging-level= --moe-per-layer-logging --config-logger-dir= "
     "--enable-one-logger --one-logger-entity= "
     "--no-one-logger --one-logger-project= --one-logger-run-name= --one-logger-async "
     "--app-tag-run-name= --app-tag-run-version="},
    {"there is no PyTorch profiler; see --profile and --profile-file.",
     "--use-pytorch-profiler --pytorch-profiler-collect-shapes "
     "--pytorch-profiler-collect-callstack "
     "--pytorch-profiler-collect-chakra --record-memory-history --memory-snapshot-path= "
     "--record-shapes --nvtx-ranges --run-workload-inspector-server"},
};

constexpr FlagGroup kRefused[] = {
    {"use --micro-batch-size", "--batch-size"},
    {"use --lr-warmup-fraction", "--warmup"},
    {"use --train-range-to-skip",
     "--train-iters-to-skip --iterations-to-skip --skip-train-iteration-range"},
    {"use --num-experts", "--num-experts-switch"},
    {"use --moe-router-num-groups and --moe-router-group-topk",
     "--moe-router-topk-limited-devices"},
    {"use --override-opt_param-scheduler or --no-load-optim", "--no-load-lr-state"},
    {"use --reset-iteration, --finetune or --load-tag",
     "--reset-progress --override-ckpt-iteration"},
    {"use --lr-constant-fraction and --lr-cooldown-fraction",
     "--lr-constant-tokens --lr-cooldown-tokens"},
    {"use --deepspeed and --deepspeed_config", "--deepscale --deepscale_config"},
    {"use --init-from, and megalith export",
     "--hf-ckpt-* --origin-hf-ckpt-dir --to-hf-ckpt --load-mode --ckpt-convert-*"},
    {"write the flags or the paths into a file, and give that as @FILE, as in --data-path @FILE",
     "--yaml-cfg --data-args-path --per-split-data-args-path"},
    {"resume the run with the next phase's --data-path instead", "--phase-transition-iterations"},
    {"training needs token files on a file system; see megalith preprocess, or megalith plan",
     "--mock-data --fake-process-group --enable-msc --object-storage-cache-path --s3-cache-path "
     "--aml-data-download-path --use-dataset-only"},
    {"use megalith preprocess --chat, whose files train on the assistant's tokens alone",
     "--sft --sft-tokenizer-prompt-format --chat-template --loss-on-targets-only "
     "--norm-target-loss"},
    {"this tokenizer setting is not supported; give a tokenizer.json to HFTokenizer",
     "--tiktoken-* --tokenizer-special-tokens --null-tokenizer-*"},
    {"use --param-group",
     "--apply-wd-to-qk-layernorm --no-weight-decay-cond-type --freeze-all-layers"},
    {"use --use-mup and its flags, which scale the width alone",
     "--enable-mup --mup-coord-check --mup-input-* --mup-hidden-* --mup-output-weights-scale "
     "--mup-output-lr-scale --enable-depth-scale --depth-*"},
    {"it is for Megatron-LM's Muon, which is not ours; see --muon-ns-steps and the flags beside it",
     "--muon-no-split-qkv --muon-scale-mode --muon-fp32-matmul-prec --muon-coefficient-type "
     "--muon-num-ns-steps --muon-tp-mode --muon-extra-scale-factor --muon-scalar-optimizer "
     "--muon-use-nesterov"},
    {"the optimizer's state and the gradients are in fp32; see --bf16-optimizer-state and "
     "--grad-reduce-in-bf16",
     "--use-bnb-optimizer --megatron-fsdp-main-* --megatron-fsdp-grad-comm-dtype"},
    {"the only 8-bit or 4-bit training is --fp8, in the linear layers of all blocks",
     "--fp4-* --fp8-quantizer-factory --fp8-output-proj --disable-fp8-wgrad "
     "--first-last-layers-bf16 --num-layers-at-* --te-precision-config-file --kitchen-* "
     "--use-kitchen-attention"},
    {"Megatron-LM's routing is dropless here; DeepSpeed's, with --topk, has a capacity",
     "--moe-expert-capacity-factor --moe-expert-rank-capacity-factor "
     "--moe-pad-expert-input-to-capacity --moe-token-drop-policy --moe-token-dropping"},
    {"this form of routing or of experts is not supported",
     "--moe-input-jitter-eps --moe-router-force-* --moe-router-quantile-balancing-ema "
     "--moe-enable-routing-replay --moe-apply-probs-on-input --moe-latent-size "
     "--moe-use-upcycling --moe-upcycling-granularity"},
    {"this architecture is not supported",
     "--spec --rotary-interleaved --mrope-section --qk-l2-norm --mtp-use-repeated-layer "
     "--mtp-detach-heads --mtp-hybrid-override-pattern --heterogeneous-layers-* --dsa-* "
     "--no-dsa-* --disable-dsa-* --is-hybrid-model --hybrid-layer-pattern "
     "--hybrid-override-pattern --hybrid-attention-ratio --hybrid-mlp-ratio --mamba-* "
     "--disable-mamba-mem-eff-path --onnx-safe"},
    {"this initialisation is not supported; see --init-method-std",
     "--init-method-xavier-uniform --embedding-init-method-std --data-parallel-random-init"},
    {"prefix language models and span corruption for GPT are not supported; see --model t5",
     "--prefixlm --reweight-loss-based-on-position-frequency --noise-density "
     "--mean-noise-span-length"},
    {"random-LTD is not supported; see --curriculum-schedule", "--random-ltd"},
    {"the sample order has no index files; see --data-order",
     "--train-idx-path --train-desc-path --train-doc-idx-path --train-sample-idx-path "
     "--train-shuffle-idx-path"},
    {"use megalith launch --max-restarts, which resumes from the --save folder",
     "--adlr-autoresume --inprocess-* --non-persistent-* --replication --replication-*"},
    {"this debugging aid is not supported",
     "--fault-injector-* --error-injection-* --moe-routing-trace-* --save-params-interval "
     "--save-activations-interval --save-tokens-per-expert-interval --save-wgrads-interval "
     "--save-dgrads-interval --dump-param-to-param-group-map"},
    {"use megalith generate, megalith eval or --skip-train",
     "--inference --ds-inference --inference-* --no-inference-* --max-tokens-to-oom "
     "--output-bert-embeddings --bert-embedder-type --use-legacy-static-engine "
     "--decode-only-cuda-graphs --enable-chunked-prefill --num-speculative-tokens "
     "--use-same-sampling-seed-across-dp-ranks --flash-decode --cache-mla-latents "
     "--nccl-all-reduce-for-prefill --mlp-chunks-for-prefill "
     "--moe-pad-experts-for-cuda-graph-inference"},
    {"this is a launcher's flag; start the ranks with mpiexec, srun or megalith launch",
     "--nproc_per_node --nnodes --node_rank --master_addr --master_port --hostfile --num_nodes "
     "--num_gpus --launcher --force_multi"},
    {"distillation from saved logits is not supported", "--logits-save-* --logits-load-*"},
    {"reinforcement learning is not supported",
     "--perform-rl-step --rl-* --no-rl-* --grpo-* --langrl-* --refit-method"},
    {"retrieval models are not supported",
     "--retro-* --retriever-* --ict-* --biencoder-* --indexer-* --bert-load --titles-data-path "
     "--query-in-block-prob --use-one-sent-docs --evidence-data-path --block-data-path "
     "--embedding-path --sample-rate"},
    {"vision models are not supported",
     "--vision-* --dino-* --img-* --swin-backbone-type --num-classes --num-channels --patch-dim "
     "--classes-fraction --data-per-class-fraction --no-data-sharding --head-lr-mult --mask-type "
     "--mask-factor --iter-per-epoch"},
};

struct ListedFlag {
  std::string name;
  Arity arity;
  const char* reason;
};

std::vector<ListedFlag> flags_in(std::span<const FlagGroup> groups) {
  std::vector<ListedFlag> flags;
  for (const FlagGroup& group : groups) {
    std::istringstream words(group.flags);
    for (std::string word; words >> word;) {
      Arity arity = Arity::kNone;
      if (word.ends_with('=')) arity = Arity::kOne;
      if (word.ends_with("...")) arity = Arity::kMany;
      flags.push_back({word.substr(0, word.find_first_of("=.")), arity, group.reason});
    }
  }
  return flags;
}

}  // namespace

void add_unused_megatron_flags(Options& options) {
  options.section("Accepted from Megatron-DeepSpeed");
  for (const auto& [name, arity, reason] : flags_in(kWithoutEffect))
    options.no_effect(name, arity, reason);
  options.ignore_value("--lazy-mpu-init");  // It has one in the forks, but not in Megatron-LM.
  options.section("Accepted from Megatron-LM");
  for (const auto& [name, arity, reason] : flags_in(kMegatronLmWithoutEffect))
    options.no_effect(name, arity, reason);
  for (const ListedFlag& flag : flags_in(kRefused)) options.refused(flag.name, flag.reason);
}

std::optional<std::string> typed_unused_megatron_lm_flag(const Options& options) {
  for (const ListedFlag& flag : flags_in(kMegatronLmWithoutEffect)) {
    if (options.was_typed(flag.name)) return flag.name;
  }
  return std::nullopt;
}

}  // namespace megalith

#!/usr/bin/env bash
# Pre-trains AuroraGPT-7B under PBS, under Slurm or on one machine. It takes the variables of ALCF's
# train_aGPT_7B.sh, which docs/guides/clusters.md lists, and passes its own arguments to `train`.
#
#   qsub -A PROJECT -q QUEUE -l select=8 -l place=scatter -l filesystems=home:flare \
#     -v DATA_FILE_LIST=dolma.txt examples/aurora_gpt_7b.sh
#   DATA_FILE_LIST=dolma.txt sbatch --nodes 8 --gpus-per-node 4 examples/aurora_gpt_7b.sh
#   DATA_FILE_LIST=dolma.txt NLAYERS=2 HIDDEN=256 SEQ=256 TRAIN_ITER=20 examples/aurora_gpt_7b.sh
#
#PBS -N aurora-gpt-7b
#PBS -l walltime=06:00:00
#PBS -j oe
#SBATCH --job-name=aurora-gpt-7b
#SBATCH --time=06:00:00
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The variables that this script reads, but for HOSTFILE, which holds for one job only.
settings=(
  MEGALITH MODEL_ARCH NLAYERS NUM_LAYERS HIDDEN HEADS NHEADS NUM_KV_HEAD FFN_HIDDEN_SIZE SEQ
  ROPE_THETA NO_LLAMA TP PP SP ZERO_STAGE DTYPE CPU_OPTIMIZER NO_FLASH_ATTN
  USE_ACTIVATION_CHECKPOINTING ACT_CKPT_NUM_LAYERS NGPU_PER_HOST WORLD_SIZE MAX_RESTARTS
  MICRO_BATCH GRAD_ACC_STEPS GLOBAL_BATCH TRAIN_ITERS TRAIN_ITER TRAIN_TOKENS
  OPT OPTIMIZER OPTIM ADAM_BETA1 ADAM_BETA2 ADAM_EPS WEIGHT_DECAY CLIP_GRAD
  LR LR_DECAY_STYLE LR_WARMUP_FRAC LR_DECAY_ITERS OVERRIDE_CKPT_OPT_PARAM
  DATA_FILE_LIST TRAIN_SPLIT VAL_SPLIT TEST_SPLIT TOKENIZER_TYPE TOKENIZER_MODEL
  CKPT_DIR SAVE LOAD SAVE_INTERVAL EVAL_ITERS EVAL_INTERVAL LOG_INTERVAL TIMING_LOG_LEVEL
  NO_TENSORBOARD NO_RESUBMIT EXTRA_VARIABLES MACHINE MODULES SPARE_NODES MIN_RANKS
)

script=$(realpath "$0")
# PBS starts a job in the home folder. An interactive one stays where its user is.
if [[ ${PBS_ENVIRONMENT:-} == PBS_BATCH ]]; then cd "$PBS_O_WORKDIR"; fi

refuse() {
  echo "aurora_gpt_7b.sh: $1" >&2
  exit 2
}

# The shell would run a command that it finds in the value of a variable inside $((...)).
require_counts() {
  for variable; do
    [[ ${!variable} =~ ^[1-9][0-9]*$ ]] || refuse "$variable must be a count, not '${!variable}'"
  done
}

find_program() {
  for candidate in "${script%/*}/../$1/megalith" "$1/megalith"; do
    if [[ -x $candidate ]]; then : "${MEGALITH:=$candidate}"; fi
  done
  command -v "${MEGALITH:=megalith}" >/dev/null || refuse "set MEGALITH to the program's path"
}

is_aurora() {
  if [[ -n ${MACHINE:-} ]]; then
    [[ $MACHINE == aurora || $MACHINE == sunspot ]]
  else
    [[ -d /opt/aurora || ${PBS_JOBID:-} =~ \.(aurora|sunspot) ]]
  fi
}

# Neither modules nor oneAPI's scripts are written for `set -eu`.
# shellcheck source=/dev/null
load_oneapi() {
  local modules
  read -ra modules <<<"${MODULES-frameworks}"
  set +eu
  if ((${#modules[@]} > 0)); then
    command -v module >/dev/null || source "$MODULESHOME/init/bash"
    module load "${modules[@]}" || refuse "cannot load the modules '${modules[*]}'; set MODULES"
  fi
  if [[ -f ${MEGALITH%/*}/env.sh ]]; then source "${MEGALITH%/*}/env.sh"; fi
  set -eu
}

# The settings of ALCF's guide to oneCCL, for those that you and the modules have left unset.
# Its system updates report failures of the rabenseifner all-reduce, and advise `direct`.
set_up_aurora() {
  find_program build-xpu
  load_oneapi
  local setting
  for setting in CCL_PROCESS_LAUNCHER=pmix PALS_PMI=pmix CCL_ATL_TRANSPORT=mpi MPI_PROVIDER=cxi \
    CCL_KVS_MODE=mpi CCL_KVS_USE_MPI_RANKS=1 CCL_KVS_CONNECTION_TIMEOUT=600 \
    CCL_CONFIGURATION=cpu_gpu_dpcpp CCL_CONFIGURATION_PATH= CCL_BCAST=double_tree \
    CCL_ALLREDUCE_SCALEOUT=direct \
    CCL_ZE_CACHE_OPEN_IPC_HANDLES_THRESHOLD=1024 FI_CXI_DEFAULT_CQ_SIZE=1048576 \
    FI_CXI_RX_MATCH_MODE=hybrid ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 ZES_ENABLE_SYSMAN=1; do
    [[ -v ${setting%%=*} ]] || export "${setting?}"
  done
  unset MPIR_CVAR_{,CH4_,CH4_POSIX_}COLL_SELECTION_TUNING_JSON_FILE
  flags+=(--device xpu --distributed-backend ccl)
}

choose_model() {
  case ${MODEL_ARCH:=7B} in
    2B) set -- 12 2048 16 4 11008 8192 ;;
    7B) set -- 32 4096 32 8 11008 4096 ;;
    70B) set -- 80 8192 64 8 28672 8192 ;;
    *) refuse "MODEL_ARCH is 2B, 7B or 70B, not $MODEL_ARCH; set NLAYERS, HIDDEN, ... for others" ;;
  esac
  : "${NLAYERS:=${NUM_LAYERS:-$1}}" "${HIDDEN:=$2}" "${HEADS:=${NHEADS:-$3}}"
  : "${NUM_KV_HEAD:=$4}" "${FFN_HIDDEN_SIZE:=$5}" "${SEQ:=$6}"
  require_counts HIDDEN SEQ
  # The square root of 2 / (5 HIDDEN), cut to six decimals.
  local init_std
  init_std=$(LC_ALL=C awk "BEGIN { printf \"%.6f\", int(1e6 * sqrt(0.4 / $HIDDEN)) / 1e6 }")
  flags+=(
    --num-layers "$NLAYERS" --hidden-size "$HIDDEN" --ffn-hidden-size "$FFN_HIDDEN_SIZE"
    --num-attention-heads "$HEADS" --num-key-value-heads "$NUM_KV_HEAD"
    --seq-length "$SEQ" --max-position-embeddings $((16 * SEQ)) --init-method-std "$init_std"
  )
  if [[ -n ${NO_LLAMA:-} ]]; then
    flags+=(--no-bias-gelu-fusion)
    return
  fi
  flags+=(
    --swiglu --normalization rmsnorm --disable-bias-linear --untie-embeddings-and-output-weights
    --use-rotary-position-embeddings --rotary-position-embeddings-theta "${ROPE_THETA:-50000}"
    --hidden-dropout 0 --attention-dropout 0
  )
}

choose_layout() {
  : "${TP:=1}" "${PP:=1}" "${SP:=1}" "${ZERO_STAGE:=1}" "${DTYPE:=bf16}"
  flags+=(
    --tensor-model-parallel-size "$TP" --pipeline-model-parallel-size "$PP"
    --ds-sequence-parallel-size "$SP" --zero-stage "$ZERO_STAGE"
  )
  case $DTYPE in
    bf16 | fp16) flags+=("--$DTYPE") ;;
    fp32) flags+=(--no-bf16 --no-fp16) ;;
    *) refuse "DTYPE is bf16, fp16 or fp32, not $DTYPE" ;;
  esac
  if [[ -n ${CPU_OPTIMIZER:-} ]]; then flags+=(--offload-optimizer cpu); fi
  if [[ -n ${NO_FLASH_ATTN:-} ]]; then echo "no effect: NO_FLASH_ATTN" >&2; fi
  if [[ ${USE_ACTIVATION_CHECKPOINTING:-} =~ ^(1|true)$ ]]; then
    flags+=(--checkpoint-activations --checkpoint-num-layers "${ACT_CKPT_NUM_LAYERS:-1}")
  fi
}

choose_batch() {
  launch=("$MEGALITH" launch)
  if [[ -n ${HOSTFILE:-} ]]; then launch+=(--hostfile "$HOSTFILE"); fi
  if [[ -n ${NGPU_PER_HOST:-} ]]; then launch+=(--ranks-per-node "$NGPU_PER_HOST"); fi
  if [[ -n ${WORLD_SIZE:-} ]]; then launch+=(-n "$WORLD_SIZE"); fi
  if [[ -n ${MAX_RESTARTS:-} ]]; then launch+=(--max-restarts "$MAX_RESTARTS"); fi
  if [[ -n ${SPARE_NODES:-} ]]; then launch+=(--spare-nodes "$SPARE_NODES"); fi
  if [[ -n ${MIN_RANKS:-} ]]; then launch+=(--min-ranks "$MIN_RANKS"); fi
  ranks=$("${launch[@]}" --count-ranks train "${flags[@]}" "$@")
  : "${MICRO_BATCH:=1}" "${GRAD_ACC_STEPS:=8}"
  require_counts TP PP SP MICRO_BATCH GRAD_ACC_STEPS
  ((ranks % (TP * PP * SP) == 0)) || refuse "TP $TP x PP $PP x SP $SP must divide $ranks ranks"
  chosen_batch=${GLOBAL_BATCH:-}
  : "${GLOBAL_BATCH:=$((ranks * MICRO_BATCH * GRAD_ACC_STEPS / (TP * PP * SP)))}"
  require_counts GLOBAL_BATCH
}

choose_length() {
  local iterations=${TRAIN_ITERS:-${TRAIN_ITER:-}} tokens=${TRAIN_TOKENS:-}
  if [[ -n $tokens ]]; then require_counts TRAIN_TOKENS; fi
  if [[ -n $tokens || -z $iterations ]]; then
    iterations=$((${tokens:-4673780159710} / SEQ / GLOBAL_BATCH))
  fi
  flags+=(
    --micro-batch-size "$MICRO_BATCH" --global-batch-size "$GLOBAL_BATCH"
    --train-iters "$iterations"
  )
}

choose_recipe() {
  : "${OPT:=${OPTIMIZER:-${OPTIM:-adamw}}}" "${LR:=0.0002}" "${LR_WARMUP_FRAC:=0.05}"
  flags+=(
    --optimizer "$OPT" --adam-beta1 "${ADAM_BETA1:-0.9}" --adam-beta2 "${ADAM_BETA2:-0.95}"
    --adam-eps "${ADAM_EPS:-1e-5}" --weight-decay "${WEIGHT_DECAY:-0.1}"
    --clip-grad "${CLIP_GRAD:-1.0}" --lr "$LR" --lr-decay-style "${LR_DECAY_STYLE:-cosine}"
    --lr-warmup-fraction "$LR_WARMUP_FRAC"
  )
  if [[ -n ${LR_DECAY_ITERS:-} ]]; then flags+=(--lr-decay-iters "$LR_DECAY_ITERS"); fi
  if [[ -z ${OVERRIDE_CKPT_OPT_PARAM:-} ]]; then flags+=(--use-checkpoint-opt_param-scheduler); fi
}

choose_data() {
  [[ -n ${DATA_FILE_LIST:-} ]] || refuse "set DATA_FILE_LIST to a file of 'WEIGHT PREFIX [CORPUS]'"
  : "${TOKENIZER_TYPE:=HFTokenizer}"
  flags+=(
    --data-file-list "$DATA_FILE_LIST" --shuffle-sample-in-corpus
    --split "${TRAIN_SPLIT:-990},${VAL_SPLIT:-10},${TEST_SPLIT:-0}"
    --tokenizer-type "$TOKENIZER_TYPE"
  )
  if [[ $TOKENIZER_TYPE == HFTokenizer ]]; then : "${TOKENIZER_MODEL:=google/gemma-7B}"; fi
  if [[ -n ${TOKENIZER_MODEL:-} ]]; then flags+=(--tokenizer-model "$TOKENIZER_MODEL"); fi
}

has_checkpoint() { [[ -f $1/latest_checkpointed_iteration.txt ]]; }

# The name leaves out the layout, since a checkpoint loads on any layout.
name_folder() {
  local list=${DATA_FILE_LIST##*/} tokenizer=${TOKENIZER_MODEL:-$TOKENIZER_TYPE}
  local before=nl${NLAYERS}_hs${HIDDEN}_nh${HEADS}_kv${NUM_KV_HEAD}_ff${FFN_HIDDEN_SIZE}
  before+=_seq${SEQ}_gb
  local after=_${DTYPE}_opt${OPT}_lr${LR}_lwf${LR_WARMUP_FRAC}${NO_LLAMA:+_gpt}
  after+=_${tokenizer##*/}_${list%.*}
  before=checkpoints/${before//[^A-Za-z0-9._+-]/-} after=${after//[^A-Za-z0-9._+-]/-}
  CKPT_DIR=$before$GLOBAL_BATCH$after
  if [[ -n $chosen_batch ]] || has_checkpoint "$CKPT_DIR"; then return; fi
  # The default batch depends on the number of nodes, and a new name would silently start a new run.
  local other batch
  for other in "$before"*"$after"; do
    batch=${other#"$before"} && batch=${batch%"$after"}
    if ! has_checkpoint "$other"; then continue; fi
    refuse "$other holds this run with a global batch of $batch, and these $ranks ranks give \
$GLOBAL_BATCH; set GLOBAL_BATCH=$batch to go on with it or GLOBAL_BATCH=$GLOBAL_BATCH to start anew"
  done
}

# The batch decides the run's length and schedule, so another number of nodes does not change it.
keep_batch() {
  local checkpoint=$LOAD iteration batch
  if has_checkpoint "$LOAD"; then
    iteration=$(tr -cd 0-9 <"$LOAD/latest_checkpointed_iteration.txt")
    printf -v checkpoint '%s/iter_%07d' "$LOAD" $((10#0$iteration))
  fi
  # If the latest is damaged, the batch size comes from the newest manifest that has one.
  batch=$(sed -sn '/"--global-batch-size": {/,/}/s/.*"value": *\([0-9]*\).*/\1/p' \
    "$LOAD"/iter_*[0-9]/manifest.json "$checkpoint/manifest.json" 2>/dev/null | tail -n 1) || :
  if [[ -z $batch || $batch == "$GLOBAL_BATCH" ]]; then return; fi
  GLOBAL_BATCH=$batch
  require_counts GLOBAL_BATCH
  echo "The run keeps its global batch of $batch. Set GLOBAL_BATCH to change it." >&2
}

choose_folder() {
  if [[ -z ${SAVE:-${CKPT_DIR:-}} ]]; then name_folder; fi
  : "${SAVE:=$CKPT_DIR}"
  : "${LOAD:=$SAVE}"
  # LOAD says where the run starts. From its first checkpoint on, it resumes itself.
  if has_checkpoint "$SAVE"; then LOAD=$SAVE; fi
  if [[ -z $chosen_batch && ($LOAD == "$SAVE" || " $* " != *" --finetune "*) ]]; then keep_batch; fi
  metrics=$SAVE/metrics.jsonl
  flags+=(
    --save "$SAVE" --load "$LOAD" --save-interval "${SAVE_INTERVAL:-50}"
    --eval-iters "${EVAL_ITERS:-20}" --eval-interval "${EVAL_INTERVAL:-100}"
    --log-interval "${LOG_INTERVAL:-1}" --timing-log-level "${TIMING_LOG_LEVEL:-1}"
    --kill-switch-file "$SAVE/stop"
  )
  if [[ -z ${NO_TENSORBOARD:-} ]]; then
    flags+=(--tensorboard-dir "$SAVE/tensorboard")
    flags+=(--log-timers-to-tensorboard --log-optimizer-states-to-tensorboard)
  fi
}

# qstat breaks long values over lines that begin with a tab.
pbs_value() { sed -z 's/\n\t//g' <<<"$pbs_job" | sed -n "s/^ *$1 = //p"; }

# A busy server may not answer at once, and without its answer the next job would ask for one node.
describe_pbs_job() {
  local pause
  for pause in 1 5 15 30 0; do
    if pbs_job=$(timeout 30 qstat -f "$PBS_JOBID"); then return; fi
    sleep "$pause"
  done
  echo "qstat does not answer, so submit the next job yourself." >&2
  exit 1
}

# Other users can read a PBS job's variables, and often a run's folder. So both get only the
# variables that are known to hold no secret, and those that EXTRA_VARIABLES names.
is_public() {
  local extra=${EXTRA_VARIABLES:-}
  if [[ " ${settings[*]} ${extra//[,:+]/ } " == *" $1 "* ]]; then return; fi
  case $1 in
    *KEY* | *TOKEN* | *SECRET* | *PASSW* | *AUTH*) return 1 ;;
    # An address may carry a password or a signature.
    http_proxy | https_proxy | HTTP_PROXY | HTTPS_PROXY | WANDB_BASE_URL) [[ ${!1} != *[@?]* ]] ;;
    NCCL_* | CUDA_* | CUBLAS_* | CUDNN_* | UCX_* | FI_* | MPICH_* | I_MPI_* | OMPI_MCA_* | OMP_* | \
      CCL_* | ZE_* | ZES_* | ONEAPI_DEVICE_SELECTOR | MPIR_CVAR_* | MEGALITH_*) [[ ${!1} != *://* ]] ;;
    PATH | LD_LIBRARY_PATH | PYTHONPATH | VIRTUAL_ENV | CONDA_PREFIX | no_proxy | NO_PROXY) ;;
    HF_HOME | HF_HUB_CACHE | HUGGINGFACE_HUB_CACHE | XDG_CACHE_HOME) ;;
    WANDB_PROJECT | WANDB_ENTITY | WANDB_NAME | WANDB_RUN_GROUP | WANDB_RUN_ID | WANDB_TAGS) ;;
    WANDB_MODE | WANDB_DISABLED | WANDB_DIR) ;;
    *) return 1 ;;
  esac
}

# What the scheduler and the site set anew for each job.
describes_this_job() {
  case $1 in
    HOSTFILE | CUDA_VISIBLE_DEVICES | LOADEDMODULES | NCPUS) ;;
    PBS_JOBID | PBS_JOBNAME | PBS_QUEUE | PBS_NODEFILE | PBS_O_WORKDIR) ;;
    SLURM_JOB_ID | SLURM_JOB_NAME | SLURM_JOB_PARTITION | SLURM_JOB_NODELIST) ;;
    SLURM_JOB_NUM_NODES | SLURM_NTASKS | SLURM_GPUS_ON_NODE | SLURM_RESTART_COUNT) ;;
    *) return 1 ;;
  esac
}

print_environment() {
  for variable in $(compgen -e); do
    if is_public "$variable" || describes_this_job "$variable"; then
      printf '%s=%q\n' "$variable" "${!variable}"
    fi
  done
}

# For `qsub -v`, which takes the value of a bare name from its environment. Each must be set there.
variables_to_pass_on() {
  local names=()
  for variable in $(compgen -e); do
    if describes_this_job "$variable"; then continue; fi
    if is_public "$variable"; then
      names+=("$variable")
    elif [[ $variable == WANDB_* || ${variable,,} == http*_proxy ]]; then
      echo "$variable may hold a secret, so the next job gets it only from your login files." >&2
    fi
  done
  (IFS=, && echo "${names[*]}")
}

was_paused() {
  [[ -f $metrics && ! -e $SAVE/stop ]] && tail -n 1 "$metrics" | grep -q '"status": *"paused"'
}

# A new job gets new hosts. This one must have saved, or a faulty host could make the chain endless.
has_lost_too_many_hosts() {
  grep -q '^launch: cannot go on with the remaining hosts' "$record/train.log" &&
    [[ $SAVE/latest_checkpointed_iteration.txt -nt $record/command.txt && ! -e $SAVE/stop ]]
}

# Arguments such as --load-tag and --no-load-optim say where a chain of jobs starts. Once it has
# saved, --resume overrides them.
chain_has_saved() {
  has_checkpoint "$SAVE" && [[ -e $start && ! $start -nt $SAVE/latest_checkpointed_iteration.txt ]]
}

# The next job has the same resources, settings and arguments. Slurm keeps a requeued job's
# environment itself.
resubmit() {
  local resume=
  if (($# > 0)) && [[ " $* " != *" --resume "* ]] && chain_has_saved; then resume=--resume; fi
  if [[ -n ${SLURM_JOB_ID:-} && ! -t 0 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  elif [[ ${PBS_ENVIRONMENT:-} == PBS_BATCH ]]; then
    local next=(qsub -j oe -N "$PBS_JOBNAME" -q "$PBS_O_QUEUE" -W "depend=afterany:$PBS_JOBID")
    next+=(-v "$(variables_to_pass_on)")
    describe_pbs_job
    local value
    value=$(pbs_value Account_Name) && next+=(${value:+-A "$value"})
    value=$(pbs_value tolerate_node_failures) && next+=(${value:+-W "tolerate_node_failures=$value"})
    for resource in select place walltime filesystems; do
      value=$(pbs_value "Resource_List.$resource") && next+=(${value:+-l "$resource=$value"})
    done
    set -- "$@" ${resume:+"$resume"}
    # qsub gives a script no arguments, so it gets one that holds them.
    cp "$script" "$SAVE/job.sh.new" && mv "$SAVE/job.sh.new" "$SAVE/job.sh"
    { echo '#!/usr/bin/env bash' && printf '%q ' exec bash "$(realpath "$SAVE/job.sh")" "$@"; } |
      "${next[@]}"
  else
    echo "The run is paused. The same command${resume:+ with $resume} resumes it."
  fi
}

flags=()
if is_aurora; then set_up_aurora; else find_program build; fi
choose_model
choose_layout
choose_batch "$@"
choose_recipe
choose_data
choose_folder "$@"
choose_length
# A requeued Slurm job has the id and the arguments of the first.
start=$SAVE/logs/.start${SLURM_JOB_ID:+-$SLURM_JOB_ID}
if [[ ${SLURM_RESTART_COUNT:-0} != 0 ]] && chain_has_saved; then
  flags+=(--resume)
else
  mkdir -p "$SAVE/logs" && touch "$start"
fi
command_line=("${launch[@]}" train "${flags[@]}" "$@")

record=$SAVE/logs/$(date +%Y%m%d-%H%M%S)-${SLURM_JOB_ID:-${PBS_JOBID:-$$}}
mkdir -p "$record"
print_environment >"$record/environment.txt"
printf '%q ' "${command_line[@]}" >"$record/command.txt"
echo "The log is $record/train.log"

# At a signal to the whole job, the log and this script stay until the ranks have saved.
# SIGTERM and SIGINT come from someone who wants the run to end.
trap : USR1
trap NO_RESUBMIT=1 TERM INT
status=0
"${command_line[@]}" 2>&1 | (trap '' TERM INT USR1 && exec tee "$record/train.log") || status=$?
if [[ -n ${NO_RESUBMIT:-} ]]; then exit "$status"; fi
if { ((status == 0)) && was_paused; } || has_lost_too_many_hosts; then resubmit "$@"; fi
exit "$status"

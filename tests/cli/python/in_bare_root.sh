#!/usr/bin/env bash
# What scripts/check_wheel.sh runs in a Debian that has only Python. /mnt has the wheels and the source.
set -euxo pipefail
cd /mnt
export PIP_NO_INDEX=1 PIP_FIND_LINKS=/mnt/wheels

# Usage: fails_naming TEXT COMMAND...
fails_naming() {
  if "${@:2}" >output 2>&1 || ! grep -F -e "$1" output; then cat output && exit 1; fi
}

fails_naming "not found" bash -c 'type cc || type g++ || type mpiexec'
python3 -m venv environment
PATH=/mnt/environment/bin:$PATH

fails_naming "apt-get install g++ pkg-config python3-dev libdnnl-dev" pip install ./source

pip install --quiet megalith
python -c 'from pydoc_data.topics import topics; print(*topics.values())' >text.txt
tokenizer=(--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model)
megalith tokenizer --input text.txt --max-document-bytes 2048 --vocab-size 512 --output tokenizer.model
megalith preprocess --input text.txt --max-document-bytes 2048 "${tokenizer[@]}" --append-eod --output-prefix text
echo @source/scripts/quickstart.args "${tokenizer[@]}" --data-path text_text_document --threads 1 \
  --num-layers 2 --hidden-size 64 --seq-length 32 --micro-batch-size 2 --global-batch-size 4 \
  --train-iters 30 --lr-warmup-iters 3 --eval-iters 1 --save-interval 100 >job.args
cat >train.py <<'END'
import sys
import megalith

with megalith.Training("@job.args", save=sys.argv[1], quiet=True) as training:
    losses = [metrics["lm_loss"] for metrics in training]
print(f"on {megalith.world_size()} ranks, the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")
assert megalith.world_size() == int(sys.argv[2]) and losses[-1] < losses[0] - 0.3
END

# Usage: check_runs RANKS [LAUNCHER...]
check_runs() {
  megalith launch -n "$1" train @job.args --save "program$1" >/dev/null
  "${@:2}" python train.py "python$1" "$1"
  cmp {program,python}"$1"/iter_0000030/weights-00000.safetensors
  megalith export --load "program$1" --output "model$1"
  megalith generate --load "model$1" --prompt "The function" --max-new-tokens 10
}

check_runs 1
fails_naming "pip install mpich" megalith launch -n 2 train @job.args
fails_naming "pip install 'torch" megalith convert old new

pip install --quiet 'megalith[mpich]'
check_runs 2 mpiexec -n 2

if compgen -G 'wheels/nvidia_nccl*'; then
  pip install --quiet nvidia-nccl-cu13
  PATH=/usr/bin environment/bin/megalith doctor --json --device cpu >doctor.json
  grep '"nccl": *"NCCL 2' doctor.json >/dev/null
fi

# What the small examples share. They source it with their own arguments, FOLDER [TRAIN FLAGS...].
# shellcheck shell=bash
set -euo pipefail
(($# > 0)) || { echo "usage: $0 FOLDER [TRAIN FLAGS...]" >&2 && exit 2; }
out=$1
extra_flags=("${@:2}")
megalith=${MEGALITH:-$(dirname "$0")/../build/megalith}
mkdir -p "$out"

# Usage: prepare_fortunes TOKENIZER_TYPE [PREPROCESS FLAGS...]
# Makes $out/corpus_text_* from Debian's fortunes, and leaves the tokenizer's flags in `tokenizer`.
prepare_fortunes() {
  local fortunes=/usr/share/games/fortunes
  [[ -f $fortunes/wisdom ]] || { echo "$0: install Debian's package fortunes" >&2 && exit 2; }
  local text=(--input "$fortunes"/{people,science,wisdom,work} --document-separator %)
  tokenizer=(--tokenizer-type "$1" --tokenizer-model "$out/tokenizer.model")
  "$megalith" tokenizer "${text[@]}" --vocab-size 1024 --output "$out/tokenizer.model"
  "$megalith" preprocess "${text[@]}" "${tokenizer[@]}" --output-prefix "$out/corpus" "${@:2}"
}

# The flags of a model that trains in a minute or two on a CPU, and then the user's own.
# shellcheck disable=SC2034
small_job=(--num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 64
  --hidden-dropout 0 --attention-dropout 0 --micro-batch-size 16 --train-iters 2000 --lr 3e-3
  --lr-warmup-iters 10 --split "95,5,0" --eval-iters 4 --save "$out/model" "${extra_flags[@]}")

# What the examples share. A script sources it with its own arguments, which its second line names:
# FOLDER, any others that it needs, and then flags that go to `train` last.
# shellcheck shell=bash
set -euo pipefail
usage=$(sed -n '2s/^# //p' "$0")
read -ra needed <<<"$(sed 's/.*\.sh //; s/\[.*//' <<<"$usage")"
for ((place = 1; place <= ${#needed[@]}; ++place)); do
  [[ ${!place:--} != -* ]] || { echo "$usage" >&2 && exit 2; }
done
out=$1
extra_flags=("${@:place}")
examples=$(dirname "$0")

# The checkout's own build comes before an installed program.
if [[ -x $examples/../build/megalith ]]; then : "${MEGALITH:=$examples/../build/megalith}"; fi
megalith=$(command -v "${MEGALITH:-megalith}") ||
  { echo "$0: run scripts/build.sh first, or set MEGALITH to the program's path" >&2 && exit 2; }
mkdir -p "$out"

# Usage: prepare_text TEXT HUGGING_FACE_MODEL
# Makes the token files that $data_list names, and leaves the tokenizer's flags in `tokenizer`.
# Files that an earlier run has made are kept.
prepare_text() {
  tokenizer=(--tokenizer-type HFTokenizer --tokenizer-model "$2")
  data_list=$out/tokens/corpus_text_document_list.txt
  "$megalith" preprocess --input "$1" "${tokenizer[@]}" --append-eod --per-file \
    --output-prefix "$out/tokens/corpus"
}

# Usage: train_on_text TRAIN FLAGS...
# Trains on all the GPUs that there are, or resumes, and generates text.
train_on_text() {
  "$megalith" launch train "$@" --data-file-list "$data_list" \
    --save "$out/model" --load "$out/model" "${extra_flags[@]}"
  "$megalith" generate --load "$out/model" --prompt "The" --max-new-tokens 40 --temperature 0.7
}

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

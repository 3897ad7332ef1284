#!/usr/bin/env bash
# Usage: examples/moe.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny Mixtral on Debian's fortunes, on two ranks that hold two of its four experts each,
# and lets it write. Run scripts/build.sh first.
set -euo pipefail
(($# > 0)) || { echo "usage: $0 FOLDER [TRAIN FLAGS...]" >&2 && exit 2; }
out=$1
shift
megalith=${MEGALITH:-$(dirname "$0")/../build/megalith}
fortunes=/usr/share/games/fortunes
[[ -f $fortunes/wisdom ]] || { echo "$0: install Debian's package fortunes" >&2 && exit 2; }

text=(--input "$fortunes"/{people,science,wisdom,work} --document-separator %)
tokenizer=(--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model "$out/tokenizer.model")
mkdir -p "$out"
"$megalith" tokenizer "${text[@]}" --vocab-size 1024 --output "$out/tokenizer.model"
"$megalith" preprocess "${text[@]}" "${tokenizer[@]}" --append-eod --output-prefix "$out/corpus"

"$megalith" launch -n 2 train "${tokenizer[@]}" --data-path "$out/corpus_text_document" \
  --num-experts 4 --expert-interval 1 --topk 2 --moe-dropless --moe-loss-coeff 0.01 \
  --moe-expert-parallel-size 2 --zero-stage 1 \
  --num-layers 2 --hidden-size 64 --ffn-hidden-size 128 --num-attention-heads 4 \
  --swiglu --normalization rmsnorm --disable-bias-linear --use-rotary-position-embeddings \
  --hidden-dropout 0 --attention-dropout 0 --seq-length 64 --micro-batch-size 8 \
  --train-iters 500 --lr 5e-3 --lr-warmup-iters 10 --log-interval 10 \
  --split 95,5,0 --eval-iters 4 --save "$out/model" "$@"

echo "Each expert's load is under expert_loads in $out/model/metrics.jsonl." >&2
"$megalith" generate --load "$out/model" --prompt "The best way to" --max-new-tokens 40 \
  --temperature 0.7 --top-k 40

#!/usr/bin/env bash
# Usage: examples/moe.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny Mixtral on Debian's fortunes, on two ranks that hold two of its four experts each,
# and generates text.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_fortunes GPTSentencePieceTokenizer --append-eod
"$megalith" launch -n 2 train --num-experts 4 --expert-interval 1 --topk 2 --moe-dropless \
  --moe-loss-coeff 0.01 --moe-expert-parallel-size 2 --zero-stage 1 \
  --swiglu --normalization rmsnorm --disable-bias-linear --use-rotary-position-embeddings \
  "${tokenizer[@]}" --data-path "$out/corpus_text_document" "${small_job[@]}"
echo "Each expert's load is under expert_loads in $out/model/metrics.jsonl." >&2
"$megalith" generate --load "$out/model" --prompt "The best way to" --max-new-tokens 40 \
  --temperature 0.7 --top-k 40

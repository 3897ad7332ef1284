#!/usr/bin/env bash
# Usage: examples/muon.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny Qwen3 on Debian's fortunes with the recipe of muon.args, and generates text.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_fortunes GPTSentencePieceTokenizer --append-eod
"$megalith" train "@$examples/muon.args" --num-layers 4 --hidden-size 128 --ffn-hidden-size 352 \
  --num-attention-heads 4 --num-key-value-heads 2 --seq-length 128 --micro-batch-size 16 \
  --train-iters 200 --lr-wsd-decay-iters 100 --split 95,5,0 --eval-iters 4 "${tokenizer[@]}" \
  --data-path "$out/corpus_text_document" --save "$out/model" "${extra_flags[@]}"
"$megalith" generate --load "$out/model" --prompt "The best way to" --max-new-tokens 40 \
  --temperature 0.7 --top-k 40

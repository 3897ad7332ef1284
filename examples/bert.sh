#!/usr/bin/env bash
# Usage: examples/bert.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny BERT on Debian's fortunes, and has it fill in a mask.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_fortunes SentencePieceTokenizer --split-sentences
"$megalith" train --model bert --masking whole-word --max-predictions-per-seq 10 \
  "${tokenizer[@]}" --data-path "$out/corpus_text_sentence" "${small_job[@]}"
"$megalith" generate --load "$out/model" --prompt "It is<MASK> good thing." --temperature 0

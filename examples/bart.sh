#!/usr/bin/env bash
# Usage: examples/bart.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny BART on Debian's fortunes, and has it restore a masked sentence.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_fortunes SentencePieceTokenizer --split-sentences
"$megalith" train --model bart "${tokenizer[@]}" --data-path "$out/corpus_text_sentence" \
  "${small_job[@]}"
"$megalith" generate --load "$out/model" --prompt "The best way<MASK> is to work." \
  --max-new-tokens 24 --temperature 0

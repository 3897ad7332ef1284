#!/usr/bin/env bash
# Usage: examples/t5.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny T5 of Google's form on Debian's fortunes, and has it fill in a span.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_fortunes SentencePieceTokenizer --split-sentences
"$megalith" train --model t5 --model-form original --geglu --vocab-extra-ids 16 \
  "${tokenizer[@]}" --data-path "$out/corpus_text_sentence" "${small_job[@]}"
"$megalith" generate --load "$out/model" --prompt "The best way<extra_id_0> is to work." \
  --max-new-tokens 16 --temperature 0

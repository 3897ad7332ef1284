#!/usr/bin/env bash
# Usage: examples/gpt2_124m.sh FOLDER TEXT [TRAIN FLAGS...]
# Pre-trains GPT-2 124M on TEXT, a file or a quoted pattern, with the flags of gpt2_124m.args.
# TOKENIZER names a Hugging Face folder or cached model whose tokenizer replaces GPT-2's.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_text "$2" "${TOKENIZER:-openai-community/gpt2}"
train_on_text "@$examples/gpt2_124m.args" "${tokenizer[@]}"

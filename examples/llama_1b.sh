#!/usr/bin/env bash
# Usage: examples/llama_1b.sh FOLDER TEXT [TRAIN FLAGS...]
# Pre-trains a Llama 3.2 1B on TEXT, a file or a quoted pattern, with the flags of llama_1b.args.
# TOKENIZER names a Hugging Face folder or cached model whose tokenizer replaces Llama 3.2's.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_text "$2" "${TOKENIZER:-meta-llama/Llama-3.2-1B}"
train_on_text "@$examples/llama_1b.args" "${tokenizer[@]}"

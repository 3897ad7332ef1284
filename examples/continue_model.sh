#!/usr/bin/env bash
# Usage: examples/continue_model.sh FOLDER TEXT MODEL [TRAIN FLAGS...]
# Continues the pre-training of MODEL, a decoder in a Hugging Face folder or the cache, for one pass
# over TEXT, a file or a quoted pattern.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

prepare_text "$2" "$3"
# Each line of the list begins with a file's count of tokens, of which the split trains on 95%.
tokens=$(awk '{ sum += $1 } END { printf "%.0f", sum * 0.95 }' "$data_list")
train_on_text --init-from "$3" --split 95,5,0 --train-tokens "$tokens" \
  --seq-length 512 --micro-batch-size 1 --global-batch-size 16 \
  --lr 5e-5 --min-lr 5e-6 --lr-decay-style cosine --lr-warmup-fraction 0.05 \
  --adam-beta2 0.95 --weight-decay 0.1 --eval-interval 100 --eval-iters 2 \
  --save-interval 100 --keep-last 2 --log-interval 1

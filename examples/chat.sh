#!/usr/bin/env bash
# Usage: examples/chat.sh FOLDER [TRAIN FLAGS...]
# Tunes a base model on chats with LoRA for one pass, scores it, exports it, and talks to it in
# transformers. CHATS names a file of your own chats, and TASK a file for `eval --tasks`; without
# them, it writes both. MODEL and TEMPLATE name another model and another chat template.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

: "${MODEL:=HuggingFaceTB/SmolLM2-135M}" "${TEMPLATE:=$examples/chat_template.jinja}"
python=${MEGALITH_PYTHON:-python3}
"$python" -c 'import importlib.util as u; exit(not all(map(u.find_spec, ["torch", "transformers"])))' ||
  { echo "$0: install torch and transformers for $python, or set MEGALITH_PYTHON" >&2 && exit 2; }

length=2048
questions=("Hello!")
if [[ -z ${CHATS:-} ]]; then
  "$python" "$examples/chat_data.py" "$out/text"
  CHATS=$out/text/chats.jsonl
  : "${TASK:=$out/text/velmora.jsonl}"
  length=384
  questions=("What is the capital of Velmora?" "And what is its main export?")
fi
score() { [[ -z ${TASK:-} ]] || "$megalith" eval --load "$1" --tasks "$TASK"; }

data=$out/tokens/chats_messages_document
"$megalith" preprocess --chat --input "$CHATS" --output-prefix "$out/tokens/chats" \
  --tokenizer-type HFTokenizer --tokenizer-model "$MODEL" --chat-template "$TEMPLATE"
tokens=$("$megalith" inspect "$data" | awk '$1 == "tokens" { print $2 }')

score "$MODEL"
"$megalith" train --init-from "$MODEL" --data-path "$data" --lora-rank 16 --lora-alpha 32 \
  --seq-length "$length" --micro-batch-size 1 --train-iters $((tokens / length + 1)) \
  --lr 1e-3 --lr-decay-style linear --lr-warmup-fraction 0.05 --weight-decay 0 \
  --split 1 --eval-iters 0 --log-interval 10 --save-interval 100 --keep-last 1 \
  --save "$out/model" --load "$out/model" "${extra_flags[@]}"
score "$out/model"

"$megalith" export --load "$out/model" --output "$out/adapter" --adapter
"$megalith" export --load "$out/model" --output "$out/merged"
"$python" "$examples/converse.py" "$out/merged" "${questions[@]}"

#!/usr/bin/env bash
# Usage: examples/molecules.sh FOLDER [TRAIN FLAGS...]
# Trains a tiny MegaMolBART, and has it restore a masked molecule. MOLECULES names a .smi file of
# your own; without it, the script makes up molecules from rings, links and end groups.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/common.sh"

if [[ -z ${MOLECULES:-} ]]; then
  MOLECULES=$out/molecules.smi
  printf '%s\n' {C,CC,CO,N,F,Cl,Br,'CC(C)','CN(C)','N#C'}{c1ccc,c1cnc,c1ncc}'('{C,CC,CO,OC,N,'C(=O)O','C(=O)N','NC(=O)'}{C,CC,CCO,CCN,CCCl,C2CC2,c2ccccc2,c2ccco2}')'{cc1,cn1,'c(F)c1'} |
    shuf --random-source=<(seq 99999) >"$MOLECULES"
fi
"$megalith" preprocess --input "$MOLECULES" --tokenizer-type SmilesTokenizer \
  --output-prefix "$out/corpus"
"$megalith" train --model bart --model-form megatron --masking megamolbart \
  --tokenizer-type SmilesTokenizer --data-path "$out/corpus_text_document" "${small_job[@]}"
"$megalith" generate --load "$out/model" --prompt 'COc1ccc(C(=O)N<MASK>)cc1' --max-new-tokens 40 \
  --temperature 0

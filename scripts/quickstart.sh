#!/usr/bin/env bash
# Usage: scripts/quickstart.sh [TEXT...]
# Installs, builds, and trains a small Llama: on Debian's fortunes, or on your own files or folders
# of plain text or JSON Lines. Each run leaves its results in a new folder under quickstart/.
start=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

texts=()
for path in "$@"; do
  [[ -z $path || $path == /* ]] || path=$start/$path
  [[ -e $path ]] || { echo "$0: there is no file or folder $path" >&2 && exit 2; }
  if [[ -d $path ]]; then
    mapfile -d '' -O "${#texts[@]}" texts < <(
      find -L "$path" -mindepth 1 -name '.*' -prune -o -type f -print0 | sort -z)
  else
    texts+=("$path")
  fi
done

# Short documents, so that even a single paragraph leaves some text for validation.
reading=(--max-document-bytes 2048)
if (($# == 0)); then
  install_packages fortunes
  # Of each collection there is also an index (.dat) and a link (.u8).
  mapfile -t texts < <(find /usr/share/games/fortunes -maxdepth 1 -type f ! -name '*.*' | sort)
  reading+=(--document-separator %)
fi
((${#texts[@]} > 0)) || die "there is no text in ${*:-/usr/share/games/fortunes}"
# CUDA's kernels take as long to compile as all the rest, so they need a GPU, or a build that has them.
building=(--program-only)
if [[ ! -e /dev/nvidiactl && ! -e /dev/dxg ]] &&
  ! grep -qs '^MEGALITH_CUDA:BOOL=ON' build/CMakeCache.txt; then
  building+=(-DMEGALITH_CUDA=OFF)
fi
scripts/build.sh "${building[@]}"

mkdir -p quickstart
out=$(mktemp -d "quickstart/$(date +%Y%m%d-%H%M%S)-XXX")
bytes=$(du --bytes --total --dereference "${texts[@]}" | tail -n 1 | cut -f 1)
vocabulary=$((bytes < 300000 ? 512 + bytes / 200 : 2048))
tokenizer=(--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model "$out/tokenizer.model")

step "Training a tokenizer of $vocabulary ids"
build/megalith tokenizer --input "${texts[@]}" "${reading[@]}" \
  --vocab-size "$vocabulary" --allow-fewer --output "$out/tokenizer.model"

step "Turning the text into token files"
build/megalith preprocess --input "${texts[@]}" "${reading[@]}" "${tokenizer[@]}" \
  --append-eod --output-prefix "$out/corpus"

step "Training the model"
build/megalith train @scripts/quickstart.args "${tokenizer[@]}" \
  --data-path "$out/corpus_text_document" --exit-duration-in-mins 1.9 --save "$out/model"

step "Generating text"
generate=(build/megalith generate --load "$out/model" --max-new-tokens 60 --temperature 0.7 --top-k 40)
for prompt in "The best way to" "If you" "A man"; do "${generate[@]}" --prompt "$prompt"; done

step "Plotting the run"
build/megalith report "$out/model" --names "Quick start" --output "$out/report.html" >/dev/null
printf 'The model is in %s. To ask it for more:\n  %s --prompt "The"\n' "$out/model" "${generate[*]}" >&2
printf 'Open %s in a browser to see how it learned.\n' "$PWD/$out/report.html" >&2

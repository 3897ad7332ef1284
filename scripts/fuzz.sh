#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [SECONDS] [SUBJECT...]
# Installs what is missing, builds in build-fuzz/, and fuzzes each subject for SECONDS (600) under
# ASan and UBSan. The corpora, logs and findings stay in build-fuzz/<subject>/.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# The sources whose string literals make the dictionary of each subject.
declare -A sources=(
  [cluster]="src/cluster/launch/host_list.cpp src/cluster/time_limit.cpp src/monitor/metrics_*.cpp src/report/history.*"
  [models]="src/checkpoint/*.cpp src/hugging_face/*.cpp src/models/*.cpp src/models/*/*.cpp src/train/progress.cpp src/train/recipe.cpp"
  [settings]="src/config/*.cpp src/config/*/*.cpp src/base/json.cpp"
  [text]="src/text/corpus/*_reader.cpp src/text/corpus/sentences.cpp src/text/corpus/input_files.cpp src/base/unicode.cpp"
  [tokenizers]="src/text/tokenizers/*token*.cpp src/text/tokenizers/tokenizer_kinds.h src/text/tokenizers/model_tables.cpp"
  [tokens]="src/data/order/data_position.cpp src/data/files/token*.cpp src/text/corpus/counts.cpp"
)
seconds=${1:-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "the first argument is a number of seconds, not '$seconds'"
subjects=("${@:2}")
((${#subjects[@]} > 0)) || subjects=("${!sources[@]}")
for subject in "${subjects[@]}"; do
  [[ -n ${sources[$subject]:-} ]] || die "the subjects are ${!sources[*]}, not '$subject'"
done

llvm=22
install_build_packages
install_packages libgtest-dev lld "clang-$llvm" "libclang-rt-$llvm-dev" "libomp-$llvm-dev"

step "Building the fuzzers"
cmake -B build-fuzz -G Ninja --log-level=WARNING "-DCMAKE_CXX_COMPILER=clang++-$llvm" \
  -DCMAKE_BUILD_TYPE=None -DMEGALITH_TESTS=ON -DMEGALITH_FUZZ=ON -DMEGALITH_MPI=OFF
cmake --build build-fuzz --parallel "$(nproc)" --target "${subjects[@]/#/fuzz_}"

# Each execution writes a few files, which is quickest in memory.
TMPDIR=$(mktemp --directory /dev/shm/megalith-fuzz-XXXXXX)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

failed=()
for subject in "${subjects[@]}"; do
  step "Fuzzing $subject for $seconds s"
  folder=$PWD/build-fuzz/$subject
  mkdir -p "$folder/corpus"
  # shellcheck disable=SC2086 # The patterns are to be expanded.
  LC_ALL=C grep -ohE '"([]!#-[^-z|~]|\\x[0-9A-F]{2}){2,40}"' ${sources[$subject]} | sort -u >"$folder/words"
  if FUZZ_SEEDS=$folder/corpus "build-fuzz/tests/fuzz/fuzz_$subject" "$folder/corpus" \
    "-dict=$folder/words" "-artifact_prefix=$folder/" "-max_total_time=$seconds" -max_len=8192 \
    -timeout=20 -malloc_limit_mb=128 -entropic_scale_per_exec_time=1 -close_fd_mask=3 \
    2>"$folder/log"; then
    grep -a DONE "$folder/log"
  else
    sed -n '/ERROR\|runtime error/,$p' "$folder/log" >&2
    failed+=("$subject")
  fi
done
((${#failed[@]} == 0)) ||
  die "${failed[*]} failed; build-fuzz/tests/fuzz/fuzz_SUBJECT INPUT reproduces a finding, with its messages"

#!/usr/bin/env bash
# Usage: scripts/soak.sh [--kills N] [--ranks 1 4] [--seed S] [--help]
# Kills jobs at random moments, and checks that they lose nothing. Run scripts/build.sh first.
set -euo pipefail
exec python3 "$(dirname "$0")/../bench/soak.py" "$@"

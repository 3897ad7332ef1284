#!/bin/sh
# Checks and measures this machine's GPU; see --help. PYTHON names the Python that has PyTorch.
case $0 in
  */*) kit=${0%/*} ;;
  *) kit=. ;;
esac
kit=$(CDPATH='' cd -- "$kit" && pwd) || exit 1
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "run: $python is not Python 3.11 or later; set PYTHON to one that has PyTorch" >&2
  exit 2
fi
export PYTHONPATH="$kit/bench${PYTHONPATH:+:$PYTHONPATH}"
export PYTHONUNBUFFERED=1 PYTHONUTF8=1
exec "$python" -P -m gpu_kit "$@"

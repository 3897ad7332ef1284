"""The runner of the GPU kit (docs/internals/gpu-testing.md), which scripts/gpu_kit.sh packs.

It imports only the standard library. Megalith and PyTorch run in processes of their own, so that
neither a crash nor a hang of theirs can take the record with it. parts.py lists what it runs.
"""

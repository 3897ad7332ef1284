"""Reads Megatron-DeepSpeed's checkpoints, for convert_checkpoint.py."""

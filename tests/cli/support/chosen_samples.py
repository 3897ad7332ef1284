"""Token files in which chosen samples of a run hold something else."""

from support.token_files import first_ids, numbered, write_tokens

SAMPLES = 200


def planted(trainer, usual, planted_samples):
    """The flags for data whose training sample K is `planted_samples[K]`, or else `usual`. Each has
    32 tokens. The order does not depend on the tokens, so numbered documents reveal it."""
    prefix = numbered(trainer.folder / "planted", range(250))
    flags = ["--split 4,1 --data-path", prefix]
    order = first_ids(trainer.samples(flags, "--vocab-size 257 --count", SAMPLES))
    documents = {number: planted_samples.get(k, usual) for k, number in enumerate(order)}
    validation = [[number % 16] * 32 for number in range(SAMPLES, 250)]
    write_tokens(prefix, [documents[number] for number in range(SAMPLES)] + validation)
    return flags

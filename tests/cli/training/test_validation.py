"""Which samples a validation reads, and how often it is reported."""

from support.token_files import write_tokens
from support.training import LLAMA, resuming

# Without a learning rate, a loss changes only with the samples.
JOB = [LLAMA, "--num-layers 1 --lr 0 --split 8,2 --eval-interval 2 --eval-iters 1"]


def validations(log, event="validation"):
    return [(line["iteration"], line["lm_loss"]) for line in log.events(event)]


def test_the_stream_order_reads_the_same_samples_once_an_iteration(trainer, tmp_path):
    job = [JOB, resuming(tmp_path / "run"), "--train-iters"]
    first = trainer.train(job, 4)
    later = trainer.train(job, 7, "--seed 5 --override-opt_param-scheduler")
    loss = first.events("validation")[0]["lm_loss"]
    assert validations(first) + validations(later) == [(at, loss) for at in (2, 4, 6, 7)]
    assert not any("final_draw" in line for line in first.lines + later.lines)
    final = f"iteration 4 on 8-sample draw from validation set | lm loss value: {loss:.6E}"
    assert final in first.stdout


def test_the_megatron_order_marks_its_final_draw(trainer, tmp_path):
    other = write_tokens(tmp_path / "other", [range(40)] * 50)
    log = trainer.train(
        JOB, "--train-iters 4 --data-order megatron --data-path", trainer.corpus, other
    )
    marks = [(line["iteration"], line.get("final_draw")) for line in log.events("validation")]
    assert marks == [(2, None), (4, None), (4, True)]
    assert len({loss for _, loss in validations(log)}) == 3
    assert [at for at, _ in validations(log, "corpus_validation")] == [2, 2, 4, 4]

"""What a run takes from the checkpoint that it loads."""

import pytest

from support.program import refused
from support.training import GPT2, saving

# Each update is then a function of the batch, the weights and the optimizer's state alone.
JOB = f"{GPT2} --num-layers 1 --train-iters 4 --lr-decay-style constant"


@pytest.fixture
def first(trainer, tmp_path):
    """A run that has saved iterations 2 and 4 in `old`."""
    return trainer.train(JOB, "--save", tmp_path / "old", "--save-interval 2")


@pytest.mark.parametrize("tag", ["global_step2", "global_step2_universal", "iter_0000002", "2"])
def test_load_tag_selects_an_older_checkpoint(trainer, first, tmp_path, tag):
    resumed = trainer.train(JOB, "--load", tmp_path / "old", "--load-tag", tag)
    assert resumed.column("iteration") == [3, 4]
    assert resumed.column("lm_loss") == first.column("lm_loss")[2:]


@pytest.mark.parametrize("tag", ["global_step3", "best"])
def test_load_tag_without_a_checkpoint(trainer, first, tmp_path, tag):
    old = tmp_path / "old"
    trainer.refused(JOB, saving(old), "--load", old, "--load-tag", tag, naming=["--load-tag", tag])


def test_no_load_optim_keeps_the_data_position(trainer, first, tmp_path):
    flags = [JOB, "--load", tmp_path / "old", "--load-tag 2 --no-load-optim"]
    resumed = trainer.train(flags)
    assert resumed.column("consumed_samples") == first.column("consumed_samples")[2:]
    assert resumed.steps[0]["lm_loss"] == first.steps[2]["lm_loss"]
    assert resumed.steps[1]["lm_loss"] != first.steps[3]["lm_loss"]
    changed = trainer.train(flags, "--optimizer sgd --lr-warmup-iters 2")
    assert changed.column("learning_rate") == [0, 5e-4]


def test_reset_iteration_keeps_the_optimizer(trainer, first, tmp_path):
    flags = [JOB, "--load", tmp_path / "old"]
    weights_alone = trainer.train(flags, "--finetune")
    reset = trainer.train(flags, "--reset-iteration")
    assert reset.column("consumed_tokens") == first.column("consumed_tokens")
    assert reset.steps[0]["lm_loss"] == weights_alone.steps[0]["lm_loss"]
    assert reset.steps[1]["lm_loss"] != weights_alone.steps[1]["lm_loss"]
    assert trainer.train(flags, "--reset-iteration --no-load-optim").curve == weights_alone.curve
    trainer.refused(flags, saving(tmp_path / "old"), "--reset-iteration", naming="--reset-iter")


def test_a_checkpoint_without_optimizer_state(trainer, tmp_path):
    trainer.train(JOB, saving(tmp_path / "old"), "--no-save-optim --exit-interval 2")
    flags = [JOB, "--load", tmp_path / "old"]
    trainer.refused(flags, naming=["--no-load-optim", "--finetune"])
    assert trainer.train(flags, "--no-load-optim").column("iteration") == [3, 4]


def test_exit_on_missing_checkpoint(trainer, first, tmp_path):
    flag = "--exit-on-missing-checkpoint"
    trainer.refused(JOB, saving(tmp_path / "new"), "--load", tmp_path / "new", flag, naming=flag)
    resumed = trainer.train(JOB, "--train-iters 5 --load", tmp_path / "old", flag)
    assert resumed.column("iteration") == [5]


def test_a_megatron_deepspeed_folder_is_not_mistaken_for_an_empty_one(trainer, tmp_path):
    old = tmp_path / "old"
    (old / "global_step200").mkdir(parents=True)
    (old / "global_step200" / "mp_rank_00_model_states.pt").touch()
    (old / "latest").write_text("global_step200")
    refused("train", trainer.arguments(JOB, saving(old), "--load", old), naming="megalith convert")
    assert not list(old.glob("iter_*"))

"""Real Megatron-DeepSpeed runs, once converted, continue with upstream's losses and gradient norms.

UPSTREAM_RUNS names a folder of other cases, as tests/data/old_checkpoints/README.md describes.
"""

import json
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from support import ranks
from support.converter import OLD_CHECKPOINTS, archive, convert, rewrite, with_tensors
from support.program import refused, run
from support.training import Log, assembled, latest, to_argv

PACKED = OLD_CHECKPOINTS / "upstream-runs.tar.xz"
FOLDER = os.environ.get("UPSTREAM_RUNS")
HEADER = "mp_rank_00_model_states.pt"


def case_names():
    if FOLDER:
        return sorted(path.parent.name for path in Path(FOLDER).glob("*/case.json"))
    with tarfile.open(PACKED) as packed:
        return [Path(name).parts[0] for name in packed.getnames() if name.endswith("/case.json")]


@dataclass
class Difference:
    """A fault of upstream's: what the converter says of it, and the flags that repeat it."""

    named: str
    converting: str = ""
    training: str = ""
    norm_factor: int = 1
    changes_first_loss: bool = False


NO_DECAY = Difference("no weight decay", training="--weight-decay 0 --override-opt_param-scheduler")
DIFFERENCES = {
    "a-gpt2-padded": Difference("84 ids of padding", "--vocab-size 384", changes_first_loss=True),
    "c-gpt2-tp2pp2-summed": Difference(
        "summed the gradients of 4 micro-batches",
        "--match-summed-gradients",
        "--use-checkpoint-opt_param-scheduler",
        norm_factor=4,
    ),
    "d-zero3": NO_DECAY,
    "e-universal-zero3": NO_DECAY,
}


class Case:
    """A copy of one run's folder, which is the working directory."""

    def __init__(self):
        self.facts = json.loads(Path("case.json").read_text())
        is_bf16 = "--bf16" in Path("job.args").read_text().split()
        self.tolerance = 2e-2 if is_bf16 else 2e-5
        # Once bf16 updates have rounded differently, the norm of a single sample's gradient strays
        # further than its loss: a run in fp32 is 3% from upstream's by the third step.
        self.later_norm_tolerance = 8e-2 if is_bf16 else 2e-5
        self.header = Path(self.facts["checkpoint"]) / HEADER

    def convert(self, *flags, status=0):
        return convert("old new", self.facts["convert_flags"], flags, status=status)

    def arguments(self, *flags):
        # The kind of weight decay must come from the converted checkpoint.
        needed = [flag for flag in self.facts["train_flags"] if flag != "--adam-l2-decay"]
        return list(to_argv("@job.args", needed, "--load new", flags))

    def train(self, *flags):
        Path("log").unlink(missing_ok=True)
        count, arguments = self.facts["ranks"], self.arguments(flags, "--metrics-file log")
        done = run("train", arguments) if count == 1 else ranks.run(count, "train", arguments)
        return Log.read(Path("log"), done.stdout, done.stderr)

    def assert_same_curves(self, steps, record="upstream.json", norm_factor=1):
        assert steps
        upstream = {s["iteration"]: s for s in json.loads(Path(record).read_text())["steps"]}
        for step in steps:
            expected = upstream[step["iteration"]]
            assert step["consumed_samples"] == expected["consumed_samples"]
            assert step["lm_loss"] == pytest.approx(expected["lm loss"], abs=self.tolerance)
            norm = step["grad_norm"] * norm_factor
            tolerance = self.tolerance if step is steps[0] else self.later_norm_tolerance
            assert norm == pytest.approx(expected["grad_norm"], rel=tolerance)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    if FOLDER:
        return Path(FOLDER).resolve()
    folder = tmp_path_factory.mktemp("upstream")
    with tarfile.open(PACKED) as packed:
        packed.extractall(folder)
    return folder


@pytest.fixture
def enter(originals, tmp_path, monkeypatch):
    def enter_case(name):
        monkeypatch.chdir(shutil.copytree(originals / name, tmp_path / name))
        return Case()

    return enter_case


def manifest(folder="new"):
    return json.loads((latest(Path(folder)) / "manifest.json").read_text())


@pytest.mark.parametrize("name", case_names())
def test_converted_run_continues_with_upstreams_numbers(enter, name):
    case = enter(name)
    messages, log = case.convert(), case.train()
    difference = DIFFERENCES.get(name, Difference(""))
    if difference.named:
        assert difference.named in messages
        if not difference.changes_first_loss:
            case.assert_same_curves(log.steps[:1], norm_factor=difference.norm_factor)
        case.convert(difference.converting)
        log = case.train(difference.training)
    assert len(log.steps) == 5
    case.assert_same_curves(log.steps, norm_factor=difference.norm_factor)


@pytest.mark.parametrize(("name", "kind"), [("b-rope-bf16", "bf16"), ("b-rope-head", "cosine")])
def test_inexact_rope_angles_stay_until_a_flag_asks_for_exact_ones(enter, name, kind):
    case = enter(name)
    assert f"keeps --rotary-angles {kind}" in case.convert()
    case.train("--save kept --exit-interval 201")
    assert manifest("kept")["model"]["rotary_angles"] == kind
    refused("export", "--load", "kept", "--output", "model", naming="--rotary-angles exact")

    log = case.train("--rotary-angles exact --save moved")
    assert f"which was trained with {kind}" in log.stderr
    case.assert_same_curves(log.steps, "upstream-exact-angles.json")
    run("export", "--load", "moved", "--output", "model")
    case.convert("--rotary-angles exact")
    assert "rotary_angles" not in manifest()["model"]


@pytest.mark.parametrize(
    ("name", "args", "entries", "kind"),
    [
        ("b-rope-bf16", {}, {"ds_version": "0.19.2"}, None),
        ("b-rope-bf16", {}, {"buffer_names": []}, None),
        ("b-rope-bf16", {"bf16": False, "fp16": True}, {}, "fp16"),
        ("b-rope-head", {"ds_sequence_parallel_fpdt": True}, {}, None),
    ],
)
def test_rope_angle_precision_is_inferred_from_the_files(enter, name, args, entries, kind):
    case = enter(name)
    rewrite(case.header, args, **entries)
    case.convert()
    assert manifest()["model"].get("rotary_angles") == kind


def test_moments_of_summed_gradients_are_rescaled_if_nothing_was_clipped(enter):
    case = enter("c-gpt2-tp2pp2-summed")
    case.convert("--match-summed-gradients")
    matched = assembled(Path("new"), "optimizer")
    rewrite(case.header, ds_config={"train_batch_size": 8})
    assert "The moments are rescaled" in case.convert()
    torch.testing.assert_close(assembled(Path("new"), "optimizer"), matched, rtol=0, atol=0)
    rewrite(case.header, ds_version="0.18.3")
    assert "summed" not in case.convert()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "b-rope-head",
            {
                "--split 90,10": '--split "80,20,0", and this job has "90,10,0"',
                "--data-path data/other": '"text0" among its token files',
                "--data-path 1 data/text0 1 data/text0": "1 token files, and this job has 2",
                "--seq-length 32": "--seq-length 64",
                "--eod-mask-loss": "--eod-mask-loss false",
            },
        ),
        ("b-rope-bf16", {"--blend-sample-in-corpus": "--blend-sample-in-corpus false"}),
    ],
)
def test_other_data_flags_than_the_old_runs_are_refused(enter, name, changes):
    case = enter(name)
    case.convert()
    for flags, naming in changes.items():
        refused("train", case.arguments(flags), naming=[naming, "--allow-data-reorder"])
    log = case.train(flags, "--allow-data-reorder --exit-interval 201")
    assert "samples may be repeated" in log.stderr


def test_a_data_list_is_checked_by_its_lines_and_the_files_may_move(enter):
    case = enter("g-sophiag")
    case.convert()
    listed = Path("files.txt").read_text()
    Path("weights.txt").write_text(listed.replace("0.3", "0.4"))
    arguments = case.arguments("--data-file-list weights.txt")
    ranks.refused(2, "train", arguments, naming=['"0.3 text0 web"', '"0.4 text0 web"'])
    Path("data").rename("moved")
    Path("moved.txt").write_text(listed.replace("data/", "moved/"))
    case.assert_same_curves(case.train("--data-file-list moved.txt --exit-interval 6").steps)
    Path("files.txt").unlink()
    assert "files.txt does not exist" in case.convert()


def test_vocabulary_padding_is_never_mistaken_for_tokens(enter):
    case = enter("b-rope-head")
    vocabulary = json.loads(Path("vocab.json").read_text())
    merges = Path("merges.txt").read_text().splitlines()
    # Without its last merge the tokenizer has 319 ids, and the embedding's last row is padding.
    dropped = vocabulary.pop(merges.pop().replace(" ", ""))
    renumbered = {token: number - (number > dropped) for token, number in vocabulary.items()}
    Path("vocab.json").write_text(json.dumps(renumbered))
    Path("merges.txt").write_text("\n".join(merges) + "\n")
    rewrite(case.header, universal_checkpoint_info={})
    case.convert("--rotary-angles exact")
    assert "no token" not in run("export", "--load", "new", "--output", "model").stderr
    assert json.loads(Path("model/config.json").read_text())["vocab_size"] == 319
    case.convert("--rotary-angles exact --vocab-size 320")
    tokenizer = "--tokenizer-type GPT2BPETokenizer --vocab-file vocab.json --merge-file merges.txt"
    done = run("export", "--load", "new", "--output", "model", tokenizer.split())
    assert "ids 319 to 319 have no token" in done.stderr

    Path("vocab.json").unlink()
    assert "--vocab-size" in case.convert(status=2)
    assert "too small" in case.convert("--vocab-size 288", status=2)


@pytest.mark.parametrize("name", ["d-zero3", "e-universal-zero3", "f-moe"])
def test_weights_only_conversion_gives_the_same_weights(enter, name):
    case = enter(name)
    case.convert()
    whole = assembled(Path("new"), "weights")
    case.convert("--weights-only")
    torch.testing.assert_close(assembled(Path("new"), "weights"), whole, rtol=0, atol=0)


def test_experts_that_are_lost_or_misplaced_are_named(enter):
    case = enter("f-moe")
    second = case.header.with_name("layer_0_expert_1_mp_rank_00_model_states.pt")
    kept = second.rename("kept")
    assert "experts.1." in case.convert("--weights-only", status=2)
    assert "deepspeed_experts." in case.convert(status=2)
    kept.rename(second)
    rewrite(case.header, {"moe_expert_parallel_size": 1})
    assert "does not fit" in case.convert(status=2)
    assert not Path("new").exists()


def test_sophia_with_a_hessian_is_refused(enter):
    case = enter("g-sophiag")
    path = case.header.with_name("zero_pp_rank_0_mp_rank_00_optim_states.pt")
    saved = with_tensors(archive.load(path))
    for state in saved["optimizer_state_dict"]["base_optimizer_state"]["state"].values():
        state["hessian"] += 1
    torch.save(saved, path)
    assert "Hessian" in case.convert(status=2)
    case.convert("--weights-only")

import re

import pytest

import uqjax
from tests import tiny
from tests.tiny import command
from uqjax.cli.main import COMMANDS


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit", "Unknown command 'fit'"),
        ("train --method=mcsdd", "Unknown method 'mcsdd'. Use one of deterministic, mcsd"),
        ("train --drop_rate=1", "drop_rate must be a number of at least 0 and below 1"),
        ("train --drop-rate=-0.1", "drop_rate must be"),
        ("train --sampling_rate=nan", "sampling_rate must be"),
        ("train --method=det --drop_rate=0.1", "an option of mcsd, mc_dropout, mc_dropconnect"),
        ("train --method=deep_ensemble --head_depth=1", "use sub_ensemble"),
        ("train --epoch=1", "Unrecognized arguments: --epoch"),
        ("train --epochs=many", "--epochs"),
        ("train --seed=-1", "--seed"),
        ("train --model=resnet21", "no ResNet of depth 21"),
        ("train --model=vgg", "at least 16 x 16"),
        ("train --dataset=toy --model=resnet20", "needs images"),
        ("train --dataset=toy --method=mcsd", "tabular"),
        ("train --dataset=missing.npz", "no file, folder or data set 'missing.npz'"),
        ("train --init=missing.safetensors", "no such folder or file"),
        ("train --model=resmlp --batch_size=1", "BatchNorm"),
        ("train --ood=toy", "shape of the ood split of toy"),
        ("train --num_members=3 --num_samples=50", "Use 51"),
        ("train --input_mean 125", "divide by 255"),
        ("evaluate", "--workdir"),
        ("evaluate --workdir=nowhere", "not a run"),
        ("tune --method=sbn", "mcsd, mc_dropout or mc_dropconnect"),
        ("tune --rates 0.1 1.5", "Each of rates"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, line, message):
    assert message in command(*line.split()).message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name, capsys):
    assert name in command("--help").stdout
    with pytest.raises(SystemExit) as stop:
        tiny.main([name, "--help"])
    assert stop.value.code == 0
    assert "--json" in capsys.readouterr().out


def test_the_help_of_train_is_short_and_help_all_has_the_rest(capsys):
    def flags(word):
        with pytest.raises(SystemExit):
            tiny.main(["train", word])
        return set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE))

    common, every = flags("--help"), flags("--help_all")
    assert len(common) == 23
    assert {"dataset", "init", "target", "help_all"} < common < every
    assert {"drop_rate", "coordinator"} < every - common


def test_the_table_shows_the_figures_of_the_json():
    flags = {"model": "resmlp", "epochs": 1, "ood": "digits", "num-samples": 2, "workdir": "a-b"}
    trained = command("train", "--method=mcsd", **flags)
    assert "uqjax predict --workdir=a-b " in trained.stderr
    (epoch,) = uqjax.load("a-b").history
    assert f"training 100%  epoch 1/1  loss {epoch['loss']:.4f}" in trained.stderr
    assert "\r" not in trained.stderr

    flags = {"workdir": "a-b", "ood": "digits", "num_samples": 2}
    assert command("evaluate", **flags).stdout == trained.stdout
    results = command("evaluate", "--json", **flags).json
    ours, raw, off = (x["nll"] for x in (results["calibrated"], results, results["noise_free"]))
    assert re.search(rf"NLL +{ours:.4f} ", trained.stdout)
    assert len(trained.stdout.splitlines()) < 19
    full = command("evaluate", "--all_figures", **flags).stdout
    assert re.search("calibrated +95% interval +2 samples, raw +full depth", full)
    assert re.search(rf"NLL +{ours:.4f} .* {raw:.4f} +{off:.4f}", full)
    assert results["ood"]["auroc"] == pytest.approx(0.5)


def test_a_diverged_run_keeps_no_model(tmp_path):
    flags = {"method": "det", "dataset": "toy", "optimizer": "sgd", "learning_rate": 1e12}
    assert "learning_rate below" in command("train", **flags, workdir="run").message
    assert not (tmp_path / "run/model").exists()

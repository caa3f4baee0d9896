import os
import subprocess
import sys

import numpy as np
import pytest

from atari_dqn import api
from atari_dqn.runtime import hardware
from atari_dqn.runtime.errors import UserError
from tests.helpers import CATCH, read_json, read_latest_checkpoint, run_command
from tools.commands import read_metrics


@pytest.fixture
def set_cpu_flags(tmp_path, monkeypatch):
    def write_flags(flags):
        (tmp_path / "cpuinfo").write_text(f"model name\t: Some CPU\nflags\t\t: {flags}\n")
        monkeypatch.setattr(hardware, "_CPU_INFO", tmp_path / "cpuinfo")
        monkeypatch.setattr(hardware, "list_gpus", list)

    return write_flags


def test_bfloat16_needs_cpu_support(set_cpu_flags):
    set_cpu_flags("avx2 avx512_bf16")
    assert (hardware.Hardware().dtype, hardware.Hardware("float32").dtype) == (
        "bfloat16",
        "float32",
    )
    set_cpu_flags("avx2 avx512f")
    assert hardware.Hardware().dtype == "float32"
    with pytest.raises(UserError, match="no bfloat16"):
        _ = hardware.Hardware("bfloat16").dtype


def test_usable_memory_respects_an_enclosing_cgroup(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("1000000\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert hardware.get_usable_memory() == 1_000_000


def test_one_seed_gives_one_result_on_any_core_count(tmp_path):
    bindings = [
        "Experiment.parallel_games=2",
        "Schedule.warmup_steps=40",
        "Schedule.eval_every_steps=0",
    ]
    script = f"""
import joblib
joblib.cpu_count = lambda: 16
from atari_dqn import api
api.train("quick", root_dir="many", steps=120, gin_params={bindings})
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    threads = read_json(tmp_path / "many" / "run.json")["hardware"]["threads"]
    assert threads == {"inter_op": 16, "intra_op": 1, "emulator": 8, "sampling": 8}
    api.train("quick", root_dir=tmp_path / "few", steps=120, gin_params=bindings)
    few, many = (read_latest_checkpoint(tmp_path / x) | {"manifest": 0} for x in ("few", "many"))
    np.testing.assert_equal(few, many)


def test_training_without_onednn_in_a_non_ascii_directory(tmp_path):
    root, environment = tmp_path / "données 実験", os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
    flags = [
        f"--gin_file={CATCH}",
        f"--root_dir={root}",
        "--gin_param=Schedule.eval_every_steps=1e3",
    ]
    threads = {"inter_op": 3, "intra_op": 2, "emulator": 4, "sampling": 5}
    flags += [f"--gin_param=Hardware.{name}_threads={count}" for name, count in threads.items()]
    result = run_command("train", *flags, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert read_json(root / "run.json")["hardware"]["threads"] == threads
    assert read_metrics(root)[-1]["updates"] == 225

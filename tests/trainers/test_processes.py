import logging
import os
import signal
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from labellers import wait_for
from toys import COMMANDS, QUICK, run, spawn

from prefworld.teachers import HumanTeacher
from prefworld.trainers import Learner, Run
from prefworld.trainers.acceleration import Accelerated, reduced_matmul_precision

MOUNTAINCAR = "env=mountaincar models.mlp.hidden=[8]"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_process_group_saves_checkpoint(tmp_path, signal_number):
    process = spawn("ubp2", tmp_path, "env.workers=true steps=40000", start_new_session=True)
    wait_for((tmp_path / "curves").exists)
    wait_for(lambda: has_sigterm_handler(process.pid))
    os.killpg(process.pid, signal_number)
    assert process.wait(60) == 1 and list(tmp_path.glob("checkpoints/checkpoint-*"))


def has_sigterm_handler(pid):
    if sys.platform != "linux":
        return True
    signal_mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(signal_mask, 16) >> (signal.SIGTERM - 1) & 1


def test_sigint_during_pretraining_exits_without_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "__call__", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match="Stopped"):
        run("renew", tmp_path, MOUNTAINCAR)


def test_scheduler_signal_handlers_run_after_checkpoint(tmp_path, monkeypatch):
    """The handlers imitate submitit, which ignores SIGTERM and requeues the job on SIGUSR2."""
    events, log = [], Run.log

    def requeue(*_):
        events.append(len(list(tmp_path.glob("checkpoints/checkpoint-*"))))
        sys.exit("requeued")

    def preempt(self, *arguments):
        log(self, *arguments)
        for signal_number in handlers:
            signal.raise_signal(signal_number)

    monkeypatch.setattr(Run, "log", preempt)
    handlers = {signal.SIGTERM: lambda *_: events.append("bypassed"), signal.SIGUSR2: requeue}
    before = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number, handler in handlers.items()
    }
    try:
        with pytest.raises(SystemExit, match="requeued"):
            run("renew", tmp_path, MOUNTAINCAR)
    finally:
        after = {
            signal_number: signal.signal(signal_number, handler)
            for signal_number, handler in before.items()
        }
    assert events == ["bypassed", 1] and after == handlers


def test_relative_paths_resolve_against_launch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", obs=np.zeros((9, 2)), actions=np.zeros(8))
    overrides = f"{QUICK['renew']} {MOUNTAINCAR} pretrain.data=log.npz hydra.job.chdir=true"
    monkeypatch.setattr(sys, "argv", ["x", "-m", *overrides.split()])
    COMMANDS["renew"]()
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 1


def test_run_directory_name_is_valid_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["x", *QUICK["ubp2"].split(), "steps=8", f"root={tmp_path}"])
    COMMANDS["ubp2"]()
    assert list(tmp_path.glob("toys_Reach-v0-ubp2-seed0-*"))


def test_cuda_graph_is_captured_on_the_given_device(monkeypatch):
    device, device_stack = torch.device("cuda:1"), []
    monkeypatch.setattr(
        torch.cuda, "_exchange_device", lambda index: device_stack.append(index) or 0
    )
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", lambda _: device_stack.pop())
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", Mock())
    graph = Mock(side_effect=lambda function, **_: function)
    monkeypatch.setattr("prefworld.trainers.acceleration.CudaGraphModule", graph)
    step = Accelerated(device_stack.copy, "fast", device)
    step()  # the first call runs outside the device context
    assert step() == step() == [1]
    assert graph.call_args.kwargs["device"] == device


@pytest.mark.parametrize("precision", ["none", "tf32", "ieee"])
def test_explicit_matmul_precision_is_preserved(monkeypatch, request, precision):
    matmul = torch.backends.cuda.matmul
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    matmul.fp32_precision = precision
    with reduced_matmul_precision("fast"):
        assert matmul.fp32_precision == ("tf32" if precision == "none" else precision)
    assert matmul.fp32_precision == precision


def test_human_teacher_leaves_existing_log_handlers_open(tmp_path):
    handler = logging.FileHandler(tmp_path / "log")
    HumanTeacher(tmp_path, Mock()).close()
    assert handler.stream is not None
    handler.close()

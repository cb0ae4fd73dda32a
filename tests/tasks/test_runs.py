import errno
import json
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from graphs import communities, named

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.tasks import training

STORED = Path(__file__).parent / "format_1"


@pytest.fixture(params=[st.LinkPredictor, st.KGCompleter])
def fit(request, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "_TRAINING_PER_CHECKPOINT", 0)
    is_pairs = request.param is st.LinkPredictor
    graph = named(120, communities(), x=torch.randn(120, 5)) if is_pairs else family_graph()

    def fit(graph=graph, **options):
        return request.param(validations=3).fit(
            graph, progress=False, **{"max_steps": 9, **options}
        )

    return fit


def same_weights(a, b):
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), atol=0, rtol=0)


def test_a_loaded_run_is_the_saved_one(fit, tmp_path):
    model = fit()
    model.save(tmp_path)
    loaded = st.load(tmp_path)
    query = model.graph.nodes[0], (model.graph.relations or [None])[0]
    assert loaded.evaluate() == model.evaluate() and loaded.predict(*query) == model.predict(*query)
    assert loaded.summary() == model.summary()
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_a_run_is_not_overwritten_unasked(fit, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = fit(out=tmp_path)
    for again in (lambda: fit(out=tmp_path, seed=1), lambda: first.save(tmp_path)):
        with pytest.raises(FileExistsError, match="overwrite"):
            again()
    same_weights(st.load(tmp_path), first)
    same_weights(fit(out=tmp_path, seed=1, overwrite=True), st.load(tmp_path))
    assert len(list(tmp_path.iterdir())) == 5 and (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("after", [12, 13, 14])
def test_a_stopped_run_goes_on_to_the_same_end(fit, tmp_path, monkeypatch, failure, after):
    writes = iter(range(after))

    def fsync(_):
        if next(writes, None) is None:
            raise failure

    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(os, "fsync", fsync)
        fit(out=tmp_path)
    assert 0 < st.load(tmp_path).record.step < 9
    with pytest.raises(ValueError, match="seed=0"):
        fit(out=tmp_path, resume=True, seed=1)
    same_weights(fit(out=tmp_path, resume=True), fit())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_at_twenty_random_moments(fit, tmp_path):
    threads, rng = torch.get_num_threads(), random.Random(0)
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    try:
        whole, steps = fit(max_steps=60), [0]
        for _ in range(20):
            if not (child := os.fork()):
                try:
                    fit(out=tmp_path, resume=True, max_steps=60)
                finally:
                    os._exit(0)
            time.sleep(rng.uniform(0, 0.25))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            steps.append(st.load(tmp_path).record.step if (tmp_path / "run.json").exists() else 0)
        assert steps == sorted(steps)
        same_weights(fit(out=tmp_path, resume=True, max_steps=60), whole)
    finally:
        torch.set_num_threads(threads)


def test_damage_and_newer_formats_are_named(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match="not a saved run"):
        st.load(tmp_path)
    fit(out=tmp_path, max_steps=1)
    weights = next(tmp_path.glob("weights-*"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(ValueError, match="damaged"):
        st.load(tmp_path)
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(ValueError, match="format 99"):
        st.load(tmp_path)


@pytest.mark.parametrize("name", ["pairs", "triples"])
def test_runs_stored_in_format_1_still_answer(name):
    expected = json.loads((STORED / "expected.json").read_text())[name]
    model = st.load(STORED / name)
    assert model.evaluate()["metrics"] == pytest.approx(expected["metrics"], abs=0.02)
    rated = model.score(expected["links"])
    assert [row["score"] for row in rated] == pytest.approx(expected["scores"], abs=1e-3)

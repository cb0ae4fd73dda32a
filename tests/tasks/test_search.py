import pytest

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.tasks.kg_training import KGTask


def search(out, **options):
    fixed = {"channels": 16, "num_layers": 3, "num_val": 0.3, "trials": 4, "progress": False}
    return st.search(family_graph(), out, max_steps=80, **fixed | options)


def test_ends_with_a_saved_run_of_smaller_subgraphs(tmp_path):
    result = search(tmp_path)
    model, (trained, tuned) = st.load(tmp_path), result["ratios"].values()
    assert len(result["trials"]) == 4 and result["trials"][0]["changes"] == {}
    assert result["best"].items() <= model.settings.items() and model.settings["channels"] == 16
    assert tuned["mrr"] >= trained["mrr"] and tuned["triples"] < trained["triples"]
    assert model.evaluate("val")["coverage"]["mean_subgraph_nodes"] == tuned["nodes"]
    with pytest.raises(FileExistsError):
        search(tmp_path)
    assert search(tmp_path, resume=True) == result


def test_survives_failed_trials_and_an_interruption(tmp_path, monkeypatch):
    out_of_memory = RuntimeError("DefaultCPUAllocator: can't allocate memory")
    faults, step = {2: float("nan"), 3: out_of_memory, 4: KeyboardInterrupt()}, KGTask.step
    tasks = []

    def faulty(task, number):
        tasks.extend([task] * (task not in tasks))
        fault = faults.get(len(tasks))
        if isinstance(fault, BaseException):
            raise fault
        return fault or step(task, number)

    monkeypatch.setattr(KGTask, "step", faulty)
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path)
    with pytest.raises(ValueError, match="other data or settings"):
        search(tmp_path, resume=True, seed=1)
    states = [trial["state"] for trial in search(tmp_path, resume=True)["trials"]]
    assert states[:4] == ["complete", "fail", "fail", "fail"] and len(states) == 5
    assert st.load(tmp_path).record.finished


@pytest.mark.parametrize("gain, changes", [(0.001, False), (0.2, True)])
def test_the_defaults_yield_only_to_a_clear_gain(tmp_path, monkeypatch, gain, changes):
    tasks = []

    def validate(task):
        tasks.extend([task] * (task not in tasks))
        return 0.5 + gain * (len(tasks) == 2)

    monkeypatch.setattr(KGTask, "validate", validate)
    result = search(tmp_path, trials=2)
    assert (result["trials"][1]["changes"].items() <= result["best"].items()) == changes

import multiprocessing
import threading

import pytest
import torch

from torch_spottarget.graph import threads


@pytest.fixture(params=["torch's team", "a pool"])
def either_way(request, monkeypatch, two_threads):
    if request.param == "a pool":
        monkeypatch.setattr(threads, "_parallel", None)


def test_keeps_order_and_passes_errors_on(either_way):
    assert threads.thread_map(lambda i: i * i, range(50)) == [i * i for i in range(50)]
    with pytest.raises(ZeroDivisionError):
        threads.thread_map(lambda i: 1 / (i - 7), range(50))
    assert torch.get_num_threads() == threads.num_threads() == 2


def test_jobs_run_side_by_side_and_start_no_more_threads(either_way):
    meeting = threading.Barrier(2, timeout=60)
    found = threads.thread_map(lambda _: (meeting.wait(), threads.num_threads()), range(2))
    assert sorted(found) == [(0, 1), (1, 1)]


def test_ctrl_c_stops_the_jobs(either_way):
    started = []

    def job(i):
        started.append(i)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.thread_map(job, range(50))
    assert len(started) <= 2


def sums(jobs):
    return threads.thread_map(lambda i: torch.full((100_000,), i).sum().item(), range(jobs))


@pytest.mark.parametrize("jobs", [1, 4])
def test_works_in_a_process_forked_after_threads_have_run(jobs, two_threads):
    expected = sums(jobs)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(sums, [jobs]).get(60) == expected


def test_shares_cover_everything_once(two_threads):
    assert threads.shares(5, 1) == [slice(0, 5)]
    assert threads.shares(5, 10**9) == [slice(0, 2), slice(2, 5)]

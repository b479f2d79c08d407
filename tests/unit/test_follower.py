# SPDX-License-Identifier: GPL-3.0-or-later
"""The follower, on a real log and a clock that the test moves."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._daemons import follower
from ansible_collections.gpulease.core.plugins.module_utils._record import joblog, jobs
from ansible_collections.gpulease.core.plugins.plugin_utils._watch import find_answer


class Job:
    """Prints `rate` numbered lines a second, until `end`."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.log = joblog.Writer(jobs.path(folder, "1", "log"))
        self.now, self.rate, self.end, self.printed = 0.0, 0, 1000, 0
        self.beats, self.cursor = [], ""

    def sleep(self, seconds):
        self.now += seconds
        while self.printed < int(self.now * self.rate):
            self.printed += 1
            self.log.write(b"%d\n" % self.printed)

    def ask(self, wait=10):
        follower.main(self.folder, "1", self.cursor, str(wait))
        answer = find_answer(self.capsys.readouterr().out)
        self.cursor = answer["log_cursor"]
        return answer


@pytest.fixture
def job(tmp_path, capsys, monkeypatch):
    job = Job(str(tmp_path), capsys)
    (tmp_path / "job-1.status").touch()
    monkeypatch.setattr(follower, "time", job)
    monkeypatch.setattr(follower, "clock", SimpleNamespace(now=lambda: job.now))
    monkeypatch.setattr(jobs, "state", lambda *_: {"running": job.now < job.end})
    monkeypatch.setattr(jobs, "beat", lambda *_: job.beats.append(job.now))
    return job


@pytest.mark.parametrize("rate", [1, 250])
def test_a_chatty_jobs_lines_come_in_batches_and_each_once(job, rate):
    job.rate = rate
    lines = [line for _count in range(4) for line in job.ask()["log_lines"]]
    assert lines == [str(number) for number in range(1, job.printed + 1)]
    assert 2 < job.now / 4 < 3


def test_a_flood_is_cut_short_and_says_so(job):
    job.rate = 10_000
    lines = job.ask()["log_lines"]
    assert len(lines) < 4 * joblog.READ_LINES
    assert "skipped here" in lines[0]
    assert lines[-1] == str(job.printed)


def test_a_silent_job_is_waited_for_and_hears_from_its_controller_meanwhile(job):
    answer = job.ask(wait=10)
    assert (answer["running"], answer["log_lines"], job.now) == (True, [], pytest.approx(10))
    assert max(later - earlier for earlier, later in zip(job.beats, [*job.beats[1:], job.now])) < 1


def test_a_line_after_a_silence_is_not_held_back(job):
    job.rate = 1 / 5
    assert job.ask()["log_lines"] == ["1"]
    assert job.now < 6


def test_the_end_is_told_at_once_and_an_unfinished_line_is_left(job):
    job.end = 1
    job.log.write("é\nunfinished".encode())
    answer = job.ask()
    assert (answer["running"], answer["log_lines"]) == (False, ["é"])
    assert job.now < 1.2
    assert joblog.read(jobs.path(job.folder, "1", "log"), job.cursor, to_the_end=True)[0] == ["unfinished"]

"""Checkpoints and spills in a real S3 server."""

import operator
import time

import pytest

import blockalloc as ba

from chains import build_stages, random_stages, serial_stages
from support import log_call

pytestmark = pytest.mark.long


def stopping_at(last, log):
    def fn(number):
        if number == last:
            raise InterruptedError
        return log_call(log) or number

    return fn


def test_a_reduction_resumes(store, tmp_path):
    def run(last):
        source = ba.items(range(1000)).each(stopping_at(last, tmp_path / "calls"))
        return source.reduce(
            sum, operator.add, checkpoint=f"{store.url}/job", checkpoint_key=1, workers=0, **store.options
        )

    with pytest.raises(InterruptedError):
        run(900)
    assert list(store.objects()) == ["job"]
    assert run(None) == sum(range(1000))
    assert len((tmp_path / "calls").read_text()) < 1900
    assert store.objects() == {}


def test_the_checkpoint_takes_the_sources_credentials(store):
    store.fs.pipe(f"{store.key}/in", b"b\na\n")
    source = ba.lines(f"{store.url}/in", **store.options)
    assert source.sort().count(checkpoint=f"{store.url}/job", keep_checkpoint=True) == 2
    assert not any(b"made-up-secret" in data for data in store.objects().values())
    assert "job" in store.objects()


@pytest.mark.parametrize("is_conditional", [True, False])
def test_of_two_jobs_only_the_later_commits(store, is_conditional):
    store.proxy.unknown_headers = () if is_conditional else ("If-Match", "If-None-Match")
    options = {"checkpoint": f"{store.url}/job", "checkpoint_key": 1, "workers": 0, **store.options}

    def save(fn):
        ba.items(range(100)).each(fn).save(f"{store.url}/out", **options)

    def first(number):
        if number == 50:
            save(lambda number: f"later {number}")
        return f"earlier {number}"

    with pytest.raises(ba.CheckpointRefusedError, match="another scan"):
        save(first)
    assert store.objects() == {"out": b"".join(b"later %d\n" % number for number in range(100))}
    assert not store.uploads()


def test_a_write_between_the_look_and_the_write_is_refused_by_the_store(store):
    puts = []

    def intrude(method, path):
        if method == "PUT" and path.endswith("/job"):
            puts.append(path)
            if len(puts) == 2:
                store.fs.pipe(f"{store.key}/job", b"another's")

    store.proxy.fault = intrude
    with pytest.raises(ba.CheckpointRefusedError, match="another scan"):
        ba.items(range(30)).each(lambda n: time.sleep(0.05)).count(
            checkpoint=f"{store.url}/job", workers=0, **store.options
        )
    assert store.objects() == {"job": b"another's"}


def test_something_else_at_that_url_is_left_alone(store):
    store.fs.pipe(f"{store.key}/job", b"my data")
    with pytest.raises(ba.CheckpointRefusedError, match="not a blockalloc checkpoint"):
        ba.items([1]).count(checkpoint=f"{store.url}/job", **store.options)
    assert store.objects() == {"job": b"my data"}


@pytest.mark.parametrize("url", ["https://127.0.0.1/job", "s3://data", "s3://data/folder/"])
def test_urls_that_cannot_be_checkpoints(url):
    pytest.importorskip("s3fs")
    with pytest.raises(ValueError, match="checkpoint"):
        ba.items([1]).count(checkpoint=url)


@pytest.mark.parametrize("seed", range(8))
def test_random_exchanges_spill_to_a_url(store, seed):
    stages, source = random_stages(seed), ba.items(range(3000))
    expected, _ = serial_stages(range(3000), stages, lambda some: list(build_stages(source, some).iter(on_error=id)))
    options = {"spill": store.url, "memory": 200_000, "on_error": id, "workers": seed % 2 * 2, **store.options}
    assert list(build_stages(source, stages).iter(**options)) == expected
    assert store.objects() == {}


def test_finished_stages_are_not_run_again(store, tmp_path):
    def run(last):
        source = ba.items(range(2000)).each(stopping_at(None, tmp_path / "calls")).sort(reverse=True)
        source = source.each(stopping_at(last, tmp_path / "later")).each(str)
        source.save(f"{store.url}/out", checkpoint=f"{store.url}/job", checkpoint_key=1, workers=2, **store.options)

    with pytest.raises(InterruptedError):
        run(1000)
    run(None)
    assert len((tmp_path / "calls").read_text()) == 2000
    assert store.objects() == {"out": b"".join(b"%d\n" % number for number in reversed(range(2000)))}


def test_a_spill_that_was_deleted_is_an_error(store):
    def run(last):
        source = ba.items(range(2000)).each(abs).sort().each(lambda number: 1 / (number - last))
        return source.count(checkpoint=f"{store.url}/job", checkpoint_key=1, **store.options)

    with pytest.raises(ZeroDivisionError):
        run(1000)
    store.fs.rm([f"{store.key}/{name}" for name in store.objects() if name != "job"])
    with pytest.raises(ba.BlockallocError, match="delete the checkpoint"):
        run(-1)


def test_resuming_with_another_spill(store, tmp_path):
    def run(last, spill):
        source = ba.items(range(2000)).each(stopping_at(None, tmp_path / "calls")).sort()
        source = source.each(stopping_at(last, tmp_path / "later"))
        return source.count(checkpoint=tmp_path / "job", checkpoint_key=1, spill=spill, workers=0, **store.options)

    with pytest.raises(InterruptedError):
        run(1000, store.url)
    assert run(None, tmp_path) == len((tmp_path / "calls").read_text()) == 2000
    assert store.objects() == {}


def test_a_spill_that_cannot_be_deleted_gets_a_warning(store):
    store.proxy.fault = lambda method, path: 403 if "?delete" in path else None
    with pytest.warns(RuntimeWarning, match=f"{store.url}/.* could not be removed"):
        assert ba.items([2, 1]).sort().count(spill=store.url, workers=0, **store.options) == 2

"""What a study may take of a site's machine. Real processes under a limit are in operations/test_limits.py."""

import gc
from datetime import datetime, timedelta

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedward.data.cases import Case
from fedward.errors import InputError
from fedward.machine.resources import control_groups, is_out_of_memory, memory_capped
from fedward.site.asking import objection_to
from fedward.site.hours import is_within
from fedward.site.jobs import job_environment
from fedward.site.policy import Policy
from fedward.site.resources import Resources
from fedward.study.model_spec import ModelSpec
from fedward.training.cache import CacheLimits, CaseCache, coarsely
from fedward.training.device import Device
from fedward.training.memory import memory_needs
from fedward.training.network import Network
from fedward.wire.causes import Cause
from fedward.wire.messages import Answered, Failed, Trained
from support.backbones import probing
from support.loopback import RUN
from support.site import RealSite
from support.studies import PICTURES, VOLUMES, study_of

OTHER = "b" * 12
MONDAY = datetime(2024, 1, 1)


def policy_of(home, text):
    (home / "policy.yaml").write_text(text)
    return Policy.read(home)


def with_spare_memory(megabytes):
    return f"max_memory: {max(psutil.Process().memory_info().rss // 10**6 + megabytes, 1000)}MB\n"


@pytest.mark.parametrize(
    ("keys", "cause", "key"),
    [
        (["image.size=512", "training.batch_size=65536"], Cause.BATCH_TOO_LARGE, "training.batch_size"),
        (["image.size=2048"], Cause.MODEL_TOO_LARGE, "image.size"),
        (["training.local_steps=1000000", "training.batch_size=256"], Cause.ROUND_TOO_LARGE, "local_steps"),
    ],
)
def test_a_study_that_needs_too_much_memory_is_declined_with_its_key(tmp_path, shades, keys, cause, key):
    site = RealSite(tmp_path / "home", shades, with_spare_memory(700))
    assert site.job(study_of(tmp_path, *keys)).set_up() == Failed(cause)
    assert key in str(cause) and "The study needs about" in (site.home / "errors.log").read_text()


def test_with_no_policy_the_machines_own_memory_is_the_limit(tmp_path, phantoms):
    site = RealSite(tmp_path / "home", phantoms, name="phantoms")
    study = study_of(tmp_path, "image.size=2048", "image.spacing=null", document=VOLUMES)
    assert site.job(study).set_up() == Failed(Cause.MODEL_TOO_LARGE)


def test_a_batch_counts_only_the_cases_that_there_are(tmp_path, shades):
    job = RealSite(tmp_path / "home", shades, with_spare_memory(1000)).job(
        study_of(tmp_path, "training.batch_size=65536")
    )
    assert isinstance(job.set_up(), Answered) and isinstance(job.train(), Trained)


def test_the_estimate_is_what_autograd_really_keeps_and_a_little_more(tmp_path):
    study, spec = study_of(tmp_path, "image.size=64"), ModelSpec(tuple("RGB"), tuple("abc"))
    network, kept = Network(study, spec), {}
    before = network.read(network.whole).digest()
    needs = memory_needs(study, network, 3, Device("cpu", None), 100, trains=True)
    assert network.read(network.whole).digest() == before

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.module(torch.zeros(8, 3, 64, 64))
    assert sum(kept.values()) < needs.batch < 2 * sum(kept.values())


def test_a_foundation_model_has_an_estimate_that_grows_with_what_is_trained(tmp_path, backbone):
    def needs(*keys):
        study = study_of(tmp_path, *keys, document=probing(PICTURES, backbone))
        network = Network(study, ModelSpec(tuple("RGB"), tuple("abc")))
        return memory_needs(study, network, 3, Device("cpu", None), 100, trains=True).one_image

    tuned = ("strategy.name=fedavg", "model.name=dinov2_small")
    assert needs(*tuned) > needs(*tuned, "model.blocks=1") > needs()


def test_a_model_past_the_limit_is_refused_before_it_is_built(tmp_path):
    study = study_of(tmp_path, "model.channels=[2048, 2048, 2048, 2048, 2048]", "image.size=32", document=VOLUMES)
    with memory_capped(400 * 10**6), pytest.raises(InputError, match=r"model.channels: it takes [\d,]{5,} MB"):
        Network(study, ModelSpec(("t1ce", "flair"), ("whole", "core")))


def test_cases_that_would_fill_the_disk_are_declined_after_a_few(tmp_path, shades):
    site = RealSite(tmp_path / "home", shades, "max_disk: 100MB")
    job = site.job(study_of(tmp_path, "image.size=1024", "training.batch_size=1"))
    assert job.set_up() == Failed(Cause.CASES_TOO_LARGE)
    assert "of disk, and may take 100 MB. Lower image.size" in (site.home / "errors.log").read_text()
    assert sum(path.stat().st_size for path in site.home.rglob("*")) < 10**6


def test_a_quota_that_earlier_runs_fill_is_not_blamed_on_the_study(tmp_path, shades):
    site = RealSite(tmp_path / "home", shades, "max_disk: 10MB")
    (old := site.home / "runs" / OTHER).mkdir(parents=True)
    (old / "model.safetensors").write_bytes(bytes(11 * 10**6))
    assert site.job(study_of(tmp_path)).set_up() == Failed(Cause.QUOTA_FULL)
    assert "fedward site prune" in (site.home / "errors.log").read_text()


@given(st.lists(st.tuples(st.integers(0, 70), st.sampled_from(["u1", "f2", "i8", "?"])), min_size=1, max_size=4))
def test_a_case_comes_back_from_the_disk_as_it_was(tmp_path_factory, parts):
    folder, random = tmp_path_factory.getbasetemp() / "spilled", np.random.default_rng(0)
    samples = {
        name: (np.ones(1), *(random.integers(0, 9, (size, 3)).astype(kind).T for size, kind in parts)) for name in "ab"
    }
    cache, cases = CaseCache(lambda case: samples[case.id], CacheLimits(0, folder)), [Case(n, "p", ()) for n in "ab"]
    cache.preload(cases, lambda: None)
    for case in cases:
        for ours, theirs in zip(cache[case], samples[case.id], strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    assert not any(folder.iterdir())


def test_which_studies_fit_tells_a_count_only_roughly():
    assert len({coarsely(count) for count in range(1000, 2000)}) <= 5
    assert all(count <= coarsely(count) <= 1.2 * count + 1 for count in range(3000))


def test_an_allocation_past_the_cap_fails_and_is_known_for_what_it_is():
    with memory_capped(50 * 10**6):
        for allocate in (np.ones, torch.ones):
            with pytest.raises((MemoryError, RuntimeError)) as caught:
                allocate(10**8)
            assert is_out_of_memory(caught.value)
    assert torch.ones(3 * 10**7).sum() > 0
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert not is_out_of_memory(FileNotFoundError(2, "No such file", "out of memory.png"))


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/system.slice/site", "system.slice", ("memory.max", "memory.current", "")),
        ("4:memory:/docker/1", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")),
    ],
)
def test_a_containers_limit_counts_and_its_cached_files_do_not(tmp_path, line, folder, files):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (group := tmp_path / folder).mkdir()
    (group / files[0]).write_text("4000\n")
    (group / files[1]).write_text("3000\n")
    (group / "memory.stat").write_text(f"anon 5\n{files[2]}active_file 700\n{files[2]}inactive_file 300\n")
    assert control_groups(tmp_path / "own", tmp_path) == [(4000, 2000)]


def test_a_recipe_plans_within_a_jobs_share_of_the_memory(tmp_path):
    assert Resources(tmp_path, policy_of(tmp_path, "max_memory: 3 GB\nmax_jobs: 2")).machine().memory == 1500


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        ("19:00-07:00", [19, 24 + 6.99, 0, 167], [7, 18.99]),
        ("Mon-Fri 19:00-07:00", [19, 5 * 24 + 6], [3, 5 * 24 + 20]),
        ("mon–fri 19–7, Saturday to Sunday", [5 * 24 + 12, 167.9], [0, 12]),
        ("[Sun 22.30-24:00, wed]", [166.5, 48], [166.4, 0, 72]),
        ("Fri-Mon", [0, 23, 100], [24, 95]),
    ],
)
def test_hours_are_read_as_people_write_them(tmp_path, hours, inside, outside):
    periods = policy_of(tmp_path, f"hours: {hours}").hours
    found = [is_within(periods, MONDAY + timedelta(hours=hour)) for hour in (*inside, *outside)]
    assert found == [True] * len(inside) + [False] * len(outside)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        *(
            (f"hours: {text}", "write 19:00-07:00")
            for text in ("nights", "7pm-7am", "25:00-3", "9-9", "T 1-2", "19:00")
        ),
        ("hours: Mon, Wed, Fri 19:00-07:00", "give Wed its own times"),
        ("hours: [Mon-Fri, 19:00-07:00]", "give Mon-Fri its own times"),
        ("max_memory: 16", "with its unit"),
        ("max_disk: 1,5 GB", "such as 200MB"),
        ("max_memory: 2GB\nmax_jobs: 4", "less than the 1GB"),
        ("devices: gpu", "give cpu, or the numbers"),
    ],
)
def test_a_limit_in_doubt_is_refused(tmp_path, line, told):
    with pytest.raises(InputError, match=told):
        policy_of(tmp_path, line)


def test_the_defaults_can_be_written_out(tmp_path):
    assert policy_of(tmp_path, "hours: Always\ndevices: all") == Policy()


def closed_hours():
    return f"hours: {datetime.now() + timedelta(hours=5):%H:%M}-{datetime.now() + timedelta(hours=7):%H:%M}"


def test_outside_its_hours_a_site_pauses_and_spends_nothing_and_then_goes_on(tmp_path, shades):
    site, study = RealSite(tmp_path / "home", shades), study_of(tmp_path, "privacy={unit: site, epsilon: 8}")
    (job := site.job(study)).set_up()
    site.write_policy(closed_hours())
    assert job.train() == Failed(Cause.OUTSIDE_HOURS) and not site.releases()
    assert objection_to(site.home, study, RUN) is Cause.OUTSIDE_HOURS
    site.write_policy("hours: 00:00-24:00")
    assert objection_to(site.home, study, RUN) is None and isinstance(job.train(), Trained)


def test_a_second_job_waits_until_the_first_has_gone(tmp_path, shades):
    site, study = RealSite(tmp_path / "home", shades, "max_threads: 1"), study_of(tmp_path)
    (first := site.job(study)).describe()
    assert (objection_to(site.home, study, RUN), objection_to(site.home, study, OTHER)) == (None, Cause.BUSY)
    assert site.job(study, OTHER).describe() == Failed(Cause.BUSY)
    del first
    gc.collect()
    assert site.job(study, OTHER).describe().offer


def test_a_job_gets_its_share_of_threads_and_the_device_that_is_least_used(tmp_path, shades):
    site = RealSite(tmp_path / "home", shades)
    assert job_environment(site.home) == {}
    site.write_policy("devices: CPU")
    assert job_environment(site.home) == {"CUDA_VISIBLE_DEVICES": "-1"}
    site.write_policy("max_threads: 3\nmax_jobs: 2\ndevices: 2, 0")
    assert job_environment(site.home).items() >= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "2,0"}.items()
    for running, order in ((["2,0"], "0,2"), (["0,2"], "2,0"), (["0,2", "2,0", "2,0", ""], "0,2")):
        assert job_environment(site.home, running)["CUDA_VISIBLE_DEVICES"] == order

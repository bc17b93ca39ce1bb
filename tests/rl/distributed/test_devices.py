"""Which devices a role takes, and in what precision. Finding that out touches no network."""

import types

import pytest
import tensorflow as tf

from tests.support.agents import configure
from volley.common import linux
from volley.common.errors import InputError
from volley.launch.preflight import run_checks
from volley.rl.distributed import devices


@pytest.fixture
def cards(monkeypatch):
    """Shows TensorFlow's lists of GPUs, each of which is only its compute capability."""

    def plug_in(*capabilities, cuda="12.2"):
        visible = list(capabilities)

        def details(card):
            return {"device_name": "Card", "compute_capability": card}

        def show(gpus, _kind):
            visible[:] = gpus

        monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: list(capabilities))
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: list(visible))
        monkeypatch.setattr(tf.config, "set_visible_devices", show)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", details)
        monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"cuda_version": cuda})
        return visible

    return plug_in


def test_a_missing_tpu_is_refused_before_any_search(monkeypatch):
    monkeypatch.setattr(devices, "has_tpu", lambda: False)
    monkeypatch.delattr(tf.distribute.cluster_resolver, "TPUClusterResolver")
    with pytest.raises(InputError, match="a TPU was asked for"):
        run_checks.check(configure("CartPole-v1", learner__device="tpu"), None, True)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"dev/accel0": ""}, True),
        ({"dev/vfio/0": "", "sys/bus/pci/devices/a/vendor": "0x1ae0\n"}, True),
        ({"dev/vfio/0": "", "sys/bus/pci/devices/a/vendor": "0x10de\n"}, False),
        ({"dev/vfio/vfio": "", "sys/bus/pci/devices/a/vendor": "0x1ae0\n"}, False),
        ({"dev/accel/accel0": ""}, False),  # another maker's
    ],
)
def test_a_tpu_is_known_by_its_files(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert devices.has_tpu(tmp_path) is expected


@pytest.mark.parametrize(
    ("gpus", "message"), [(0, "learner.device=cpu would split"), (1, "the GPUs number 1")]
)
def test_too_few_devices_are_an_error(cards, gpus, message):
    cards(*[(8, 0)] * gpus)
    with pytest.raises(InputError, match=message):
        devices.choose_device("auto", "auto", 2)


@pytest.mark.parametrize(("gpus", "expected"), [("abcd", "cd"), ("ab", "ab")])
def test_a_hosts_learners_take_different_gpus_unless_a_scheduler_chose(cards, gpus, expected):
    visible = cards(*gpus)
    devices.share_gpus(2, place=1, learners_on_host=2)
    assert visible == list(expected)


def test_two_learners_on_one_gpu_are_refused_before_the_start(cards, monkeypatch):
    cards((8, 0))
    # The trial runs here, where the cards are.
    monkeypatch.setattr(run_checks.runtime, "has_tensorflow_started", lambda: False)
    monkeypatch.setattr(run_checks.runtime, "start_tensorflow", lambda **_: None)
    monkeypatch.setattr(run_checks.forking, "call_in_child", lambda work, _seconds: work())
    with pytest.raises(InputError, match=r"learner\.count is 2 .* the GPUs number 1"):
        run_checks.check(configure("CartPole-v1", learner__count=2), None, in_this_process=False)


def test_learners_that_share_a_host_need_gpus_for_all(cards):
    cards((8, 0), (8, 0), (8, 0), (12, 0))
    devices.check_gpus_suffice("auto", 1, learners=3)
    devices.check_gpus_suffice("cpu", 2, learners=2)
    with pytest.raises(InputError, match=r"the GPUs number 3\. NCCL needs"):
        devices.check_gpus_suffice("auto", 2, learners=2)


@pytest.mark.parametrize(
    ("other", "is_refused"), [(("a", "3B"), True), (("a", "5E"), False), (("b", "3B"), False)]
)
def test_learners_that_each_see_one_gpu_must_not_see_the_same(
    cards, monkeypatch, other, is_refused
):
    cards((8, 0))
    device, sent = devices.choose_device("gpu", "auto"), []
    collective = types.SimpleNamespace(size=2, gather=lambda own: sent.append(own) or sent)

    def join(host, bus):
        monkeypatch.setattr(devices.socket, "gethostname", lambda: host)
        monkeypatch.setattr(devices, "_bus_id", lambda _: f"0000:{bus}:00.0")
        devices.check_gpus_unshared(device, collective)

    join("a", "3B")
    if is_refused:
        with pytest.raises(InputError, match=r"0 and 1 both have the GPU 0000:3B:00\.0 on a\. "):
            join(*other)
    else:
        join(*other)


@pytest.mark.parametrize(("capability", "expected"), [((7, 0), "float32"), ((8, 0), "bfloat16")])
def test_a_gpu_is_taken_and_named(cards, capability, expected):
    cards(capability)
    device = devices.choose_device("auto", "auto")
    assert (device.name, device.description) == ("/GPU:0", f"the GPU (Card) in {expected}")


@pytest.mark.parametrize(
    ("choice", "capabilities", "cuda", "kind", "expected"),
    [
        ("auto", [(12, 0)], "12.2", "CPU", []),
        ("auto", [(10, 0), (9, 0)], "12.2", "GPU", [(9, 0)]),
        ("auto", [(10, 0)], "12.8", "GPU", [(10, 0)]),
        ("gpu", [(10, 0)], "12.2", "GPU", [(10, 0)]),
    ],
)
def test_auto_passes_over_blackwell(cards, choice, capabilities, cuda, kind, expected):
    visible = cards(*capabilities, cuda=cuda)
    assert (devices.choose_device(choice, "auto").kind, visible) == (kind, expected)


@pytest.mark.parametrize(
    ("flags", "expected"), [(["avx2"], "float32"), (["avx2", "avx512_bf16"], "bfloat16")]
)
def test_precision_follows_the_processor(monkeypatch, flags, expected):
    monkeypatch.setattr(linux, "processor_flags", lambda: flags)
    assert devices.choose_device("cpu", "auto").precision == expected
    assert devices.choose_device("cpu", "float32").precision == "float32"


def test_one_process_holds_one_learner():
    with pytest.raises(InputError, match="holds one learner"):
        run_checks.check(configure("CartPole-v1", learner__count=2), None, in_this_process=True)

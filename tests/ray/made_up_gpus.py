"""Ray places work by made-up GPUs, but a worker refuses to go on without a real one. This gives it a fake."""

from functools import cache

import pytest

from ray_jobs import train_team
from ray_jobs.calls import SharedWork


class OnFakeGpu(SharedWork):
    def __call__(self, item):
        import ray

        if ray.get_gpu_ids():
            fake_gpu()
        return super().__call__(item)


class _LoaderOnFakeGpu(train_team._Loader):
    def __init__(self, *arguments):
        import ray

        assert ray.get_gpu_ids()
        fake_gpu()
        super().__init__(*arguments)


def train_on_fake_gpu(work, device, messages):
    """For `run_worker`. The team talks through Gloo, since NCCL needs a real GPU."""
    fake_gpu()
    start = train_team.distributed.init_process_group
    train_team.distributed.init_process_group = lambda backend, **options: start("gloo", **options)
    train_team._Loader = _LoaderOnFakeGpu
    train_team.run_worker(work, device, messages)


@cache
def fake_gpu():
    from tests.gpu.fake_gpu import FakeGpus

    return FakeGpus(pytest.MonkeyPatch())

"""Ray places work by made-up GPUs, but a worker refuses to go on without a real one. This gives it a fake."""

from functools import cache

import pytest

from ray_jobs.calls import SharedWork


class OnFakeGpu(SharedWork):
    def __call__(self, item):
        import ray

        if ray.get_gpu_ids():
            fake_gpu()
        return super().__call__(item)


@cache
def fake_gpu():
    from tests.gpu.fake_gpu import FakeGpus

    return FakeGpus(pytest.MonkeyPatch())

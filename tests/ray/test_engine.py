import pytest


@pytest.mark.parametrize("placement", ["shards", "actors", "tasks"])
def test_every_item_comes_back_once(on_ray, placement):
    items = [list(range(count)) for count in range(20)]
    assert sorted(on_ray.map(sum, items, placement)) == list(enumerate(map(sum, items)))

"""Pickling work for other nodes, together with the weights of each backbone in it.

Only the driver so needs the hub or the user's weights file, and a node fetches the weights once.
"""

import dataclasses
import io
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from upath import UPath

from mining.features.backbone import SIFT, Backbone
from mining.io.storage import write_whole

Weights = dict[str, tuple[str, "ray.ObjectRef[bytes]"]]  # a file's name and content, by digest


@dataclasses.dataclass(frozen=True)
class Pickled:
    """Arrives in another process as bytes. It is packed only when sent, so waiting items take no extra memory."""

    content: Any
    sent: Weights  # so far; added to

    def pack(self) -> bytes:
        _Pickler(packed := io.BytesIO(), self.sent).dump(self.content)
        return packed.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self.pack(),)


class _Pickler(cloudpickle.CloudPickler):
    def __init__(self, file: io.BytesIO, sent: Weights) -> None:
        super().__init__(file)
        self._sent = sent

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Backbone) or value.weights_digest == SIFT:
            return super().reducer_override(value)
        if value.weights_digest not in self._sent:
            from mining.features.weights import weights_file  # imports timm

            file = weights_file(value.settings)
            self._sent[value.weights_digest] = file.name, ray.put(file.read_bytes())
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _on_this_node, (type(value), fields, *self._sent[value.weights_digest])


def call_packed(packed: bytes, *arguments: Any) -> Any:
    return cloudpickle.loads(packed)(*arguments)


def _on_this_node(kind: type[Backbone], fields: dict[str, Any], name: str, content: "ray.ObjectRef[bytes]") -> Backbone:
    backbone, context = kind(**fields), ray.get_runtime_context()
    file = Path(context.get_temp_dir(), context.get_session_name(), "weights", backbone.weights_digest, name)
    if not file.exists():
        write_whole(UPath(file), ray.get(content))
    return dataclasses.replace(backbone, settings=backbone.settings.model_copy(update={"weights": str(file)}))

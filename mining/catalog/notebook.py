"""How a catalog looks in a notebook: its first patterns, each with a few crops."""

import base64
import contextlib
import io
from collections.abc import Mapping
from typing import Protocol

import jinja2
import pyarrow as pa
from PIL import ImageOps

from mining.catalog.pictures import Pictures, Row, StoredCatalog, cut_out, save_picture
from mining.collection import UnreadableImage

_PATTERNS, _CROPS, _SIDE = 12, 4, 72

_EXAMPLES = f"""
    SELECT e.* EXCLUDE heat, i AS image FROM examples e
    SEMI JOIN chosen USING (pattern_id) JOIN images i USING (image_id)
    WHERE role = 'best' QUALIFY row_number() OVER (PARTITION BY pattern_id ORDER BY score DESC) <= {_CROPS}
    ORDER BY score DESC
"""
_TABLE = """
<table><caption>{{ catalog }}. The best of each category{{ " (the first %d)" % shown|length if more }}:</caption>
<tr><th>Category</th><th>Method</th><th>Pattern</th><th>Frequency</th><th>Elsewhere</th><th>Examples</th></tr>
{% for row in shown %}<tr><td>{{ row.category or "" }}</td><td>{{ row.method }}</td>
<td>{{ row.name or "" }} <code>{{ row.pattern_id }}</code>
{% if row.verdict %}({{ row.verdict }}){% elif row.likely_shortcut %}(likely shortcut: {{ row.role }}){% endif %}</td>
{% for share in row.frequency, row.other_rate %}<td>{{ "{:.0%}".format(share) if share is not none }}</td>{% endfor %}
<td>{% for crop in crops[row.pattern_id] %}<img alt="" src="data:image/jpeg;base64,{{ crop }}"> {% endfor %}</td></tr>
{% endfor %}</table>
"""


class _Queryable(StoredCatalog, Protocol):
    def query(self, statement: str, *, tables: Mapping[str, pa.Table]) -> pa.Table: ...


def as_html(catalog: _Queryable, best: pa.Table) -> str:
    """A table of the first rows of `best`, which are rows of the patterns table."""
    shown, pictures = best[:_PATTERNS], Pictures(catalog)
    crops: dict[str, list[str]] = {key: [] for key in shown["pattern_id"].to_pylist()}
    for example in catalog.query(_EXAMPLES, tables={"chosen": shown}).to_pylist():
        with contextlib.suppress(UnreadableImage):
            crops[example["pattern_id"]].append(_crop(pictures, example))
    facts = {"catalog": repr(catalog), "shown": shown.to_pylist(), "more": len(best) > len(shown), "crops": crops}
    return jinja2.Template(_TABLE, autoescape=True).render(facts)


def _crop(pictures: Pictures, example: Row) -> str:
    crop = cut_out(pictures.open(example["image"], 8 * _SIDE), example["image"], example)
    save_picture(ImageOps.fit(crop, (_SIDE, _SIDE)), encoded := io.BytesIO())
    return base64.b64encode(encoded.getvalue()).decode()

"""The SQL that turns a catalog's files, of any format, into the tables of docs/catalog.md."""

from collections.abc import Callable, Iterable, Sequence

from upath import UPath

from mining.catalog import schema
from mining.catalog.files import CatalogFiles
from mining.catalog.layout import StoredFiles, StoredRun
from mining.catalog.superseding import ListedRuns, question
from mining.geometry.repeats import MOST_IMAGES, SAME_PLACE_SQL

# Whether an image is one that a pattern is about: of its category, or for a collection-wide one, of its source.
IS_OWN = "if(category IS NULL, NOT is_reference, list_contains(categories, category))"
IS_OUTLIER = "len(categories) = 0 AND (attributes ->> 'outlier') = 'true'"  # in a collection without labels
ONE_ROW_AN_IMAGE = "QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY is_reference, finished DESC) = 1"

# The views start from these, which gives them their columns when there are no files, or only older ones.
EMPTY_TABLES = {
    "no_runs": schema.RUNS,
    "no_images": schema.IMAGES,
    "no_patterns": schema.PATTERNS,
    "no_occurrences": schema.OCCURRENCES,
    "no_instances": schema.INSTANCES,
    "no_examples": schema.EXAMPLES,
    "no_copies": schema.COPIES,
    "no_suspects": schema.SUSPECTS,
    "no_reviews": schema.REVIEWS,
}

# Computed once for an open catalog, since most queries need it and it reads occurrences.
KEPT_VIEWS = {"counterparts"}

# One row an image: the newest run's, and its own source's before that of a run that used it as a reference.
# A run with a question has only some images, or categories of its own, so any plain run comes before it.
# The newest run of a source nearly always has all of them, so only the few others are ranked.
_IMAGES = f"""
    WITH main AS NOT MATERIALIZED (FROM newest_images WHERE NOT is_reference),
    rest AS (FROM newest_images WHERE is_reference UNION ALL FROM earlier_images),
    others AS (FROM rest ANTI JOIN main USING (image_id))
    FROM main UNION ALL (SELECT i.* FROM others i JOIN runs USING (run_id) {ONE_ROW_AN_IMAGE})
"""

# Two methods found the same thing when their boxes are in the same place in over half of one pattern's images.
# Images meet by content, since two machines that hold one collection in different folders give it different ids.
_LINKS = f"""
    WITH described AS MATERIALIZED (
        SELECT o.*, run_id, method, category FROM occurrences o JOIN patterns USING (pattern_id)
    ), found AS MATERIALIZED (
        SELECT *, count(*) OVER (PARTITION BY pattern_id) AS image_count FROM (
            SELECT DISTINCT ON (pattern_id, content_hash) o.*, content_hash
            FROM described o JOIN current_images USING (run_id, image_id) WHERE {IS_OWN}
        )
    )
    SELECT a.pattern_id, b.pattern_id AS other_pattern_id,
        count(*) / any_value(least(a.image_count, b.image_count)) AS overlap
    FROM found a JOIN found b USING (content_hash)
    WHERE a.method <> b.method AND coalesce(a.category = b.category, true) AND {SAME_PLACE_SQL}
    GROUP BY ALL HAVING overlap > {MOST_IMAGES}
"""

# A reviewed pattern's counterpart in another run is the one whose boxes agree best, in the images that both runs have.
# The overlap counts the images of both, or a rare pattern would pass its verdict to a common one that covers it.
# The audit's patterns are the same for every method. A style's box is the whole image, so its measure must agree too.
_COUNTERPARTS = f"""
    WITH described AS (
        SELECT pattern_id, run_id, category, pattern_id IN (SELECT pattern_id FROM reviews) AS is_reviewed,
            [category, kind, if(kind IN {schema.AUDIT_KINDS}, NULL, method), details->>'measure']::TEXT AS sort
        FROM stored_patterns
    ), rivals AS MATERIALIZED (
        FROM described WHERE sort IN (
            SELECT sort FROM described GROUP BY sort HAVING bool_or(is_reviewed) AND count(DISTINCT run_id) > 1
        )
    ), placed AS MATERIALIZED (FROM all_occurrences JOIN rivals USING (pattern_id)),
    found AS MATERIALIZED (
        SELECT DISTINCT ON (pattern_id, content_hash) o.*, content_hash
        FROM placed o JOIN all_images USING (run_id, image_id) WHERE {IS_OWN}
    ), sizes AS MATERIALIZED (
        SELECT pattern_id, other.run_id, count(*) AS images
        FROM found JOIN (SELECT DISTINCT run_id, content_hash FROM all_images) other USING (content_hash) GROUP BY ALL
    ), agreeing AS MATERIALIZED (
        SELECT b.pattern_id, b.run_id, a.pattern_id AS reviewed_id, a.run_id AS reviewed_run, count(*) AS images
        FROM found a JOIN found b USING (content_hash, sort)
        WHERE a.is_reviewed AND a.run_id <> b.run_id AND {SAME_PLACE_SQL} GROUP BY ALL
    )
    SELECT g.pattern_id, reviewed_id, 2 * g.images / (a.images + b.images) AS overlap FROM agreeing g
    JOIN sizes a ON (a.pattern_id, a.run_id) = (reviewed_id, g.run_id)
    JOIN sizes b ON (b.pattern_id, b.run_id) = (g.pattern_id, reviewed_run)
    WHERE overlap > {MOST_IMAGES}
    QUALIFY row_number() OVER (PARTITION BY reviewed_id, g.run_id ORDER BY overlap DESC, g.pattern_id) = 1
        AND row_number() OVER (PARTITION BY g.pattern_id, reviewed_run ORDER BY overlap DESC, reviewed_id) = 1
"""
_NO_COUNTERPARTS = "SELECT pattern_id, pattern_id AS reviewed_id, 0::DOUBLE AS overlap FROM no_reviews"

# A pattern's own reviews come before its counterparts'. arg_max passes over nulls, which so keep the earlier value.
_OPINIONS = """
    SELECT pattern_id, nullif(arg_max(name, (is_own, reviewed, name)), '') AS name,
        nullif(arg_max(verdict, (is_own, reviewed, verdict)), '') AS verdict
    FROM (
        SELECT *, true AS is_own FROM reviews UNION ALL BY NAME
        SELECT c.pattern_id, name, verdict, reviewed, false AS is_own
        FROM counterparts c JOIN reviews r ON r.pattern_id = reviewed_id
    ) GROUP BY pattern_id
"""
# Format 1 knew one kind of shortcut: what behaves like a watermark.
_ROLE = "coalesce(role, if(likely_shortcut, 'mark', 'subject')) AS role"
_IMAGE_DEFAULTS = "coalesce(uncertain, []) AS uncertain, coalesce(attributes, '{}') AS attributes"


def define_views(
    files: CatalogFiles, all_runs: list[StoredRun], listed: ListedRuns, review_files: list[UPath]
) -> dict[str, str]:
    """SELECT statements by name. They read each other, `EMPTY_TABLES`, `finish_times` and `superseded_categories`."""
    runs = listed.runs
    newest = list({run.row["source"]: run for run in _plain_last(runs)}.values())
    views = {
        "all_runs": _runs(files, all_runs),
        "runs": _runs(files, runs),
        "all_images": _images(files, all_runs),
        "current_images": _images(files, runs),
        "newest_images": _images(files, newest),
        "earlier_images": _images(files, [run for run in runs if run not in newest]),
        "images": _IMAGES,
        "all_patterns": _patterns(files, all_runs),
        "patterns": f"SELECT * EXCLUDE superseded_by FROM ({_patterns(files, runs)}) WHERE superseded_by IS NULL",
        "links": _LINKS,
        "copies": _copies(files, runs),
        "suspects": _union("no_suspects", _read(files, _newest_versions(runs, schema.SUSPECTS_FILE))),
        "reviews": _union("no_reviews", _read(files, review_files)),
        "stored_patterns": _stored_patterns(files, all_runs),
        "counterparts": _COUNTERPARTS if review_files and all_runs[1:] else _NO_COUNTERPARTS,
    }
    partly_listed = {run_id for run_id, _ in listed.superseded} & {run.run_id for run in runs}
    only_listed = "SEMI JOIN patterns USING (pattern_id)" if partly_listed else ""
    for name, define in ("occurrences", _occurrences), ("instances", _instances), ("examples", _examples):
        views |= {f"all_{name}": define(files, all_runs), name: f"FROM ({define(files, runs)}) {only_listed}"}
    return views


def _plain_last(runs: list[StoredRun]) -> list[StoredRun]:
    return sorted(runs, key=lambda run: not question(run))


def _runs(files: CatalogFiles, runs: list[StoredRun]) -> str:
    stored = _union("no_runs", _read(files, [run.folder / schema.RUN_FILE for run in runs], mixed=True))
    return f"FROM ({stored}) JOIN finish_times USING (run_id) ORDER BY finished, run_id"


def _images(files: CatalogFiles, runs: list[StoredRun]) -> str:
    stored = _with_scans(files, "no_images", runs, lambda parts: _read_all(files, parts, schema.IMAGES_FILE, True))
    return f"SELECT * REPLACE ({_IMAGE_DEFAULTS}) FROM ({stored}) WHERE status IS DISTINCT FROM '{schema.REMOVED}'"


def _stored_patterns(files: CatalogFiles, runs: list[StoredRun]) -> str:
    return _union("no_patterns", _read(files, _newest_versions(runs, schema.PATTERNS_FILE), mixed=True))


def _patterns(files: CatalogFiles, runs: list[StoredRun]) -> str:
    return f"""
        SELECT p.* REPLACE ({_ROLE}), name, verdict, superseded_by
        FROM ({_stored_patterns(files, runs)}) p LEFT JOIN ({_OPINIONS}) USING (pattern_id)
        LEFT JOIN superseded_categories s ON p.run_id = s.run_id AND p.category IS NOT DISTINCT FROM s.category
        ORDER BY p.run_id, detector
    """


def _occurrences(files: CatalogFiles, runs: list[StoredRun]) -> str:
    return _with_scans(files, "no_occurrences", runs, lambda parts: _read_all(files, parts, schema.OCCURRENCES_PREFIX))


def _instances(files: CatalogFiles, runs: list[StoredRun]) -> str:
    def read(parts: Sequence[StoredFiles]) -> list[str]:
        """Format 1 stored only the best box of each pattern and image."""
        older = [part for part in parts if not part.starting_with(schema.INSTANCES_PREFIX)]
        best = [f"SELECT *, 0 AS instance {rows}" for rows in _read_all(files, older, schema.OCCURRENCES_PREFIX)]
        return _read_all(files, parts, schema.INSTANCES_PREFIX) + best

    return _with_scans(files, "no_instances", runs, read)


def _examples(files: CatalogFiles, runs: list[StoredRun]) -> str:
    return _union("no_examples", _read(files, _newest_versions(runs, schema.EXAMPLES_FILE)))


def _copies(files: CatalogFiles, runs: list[StoredRun]) -> str:
    """Each pair once, although every run of a source records it."""
    searched = [run for run in _plain_last(runs) if _newest_versions([run], schema.COPIES_FILE)]
    newest = {(run.row["source"], run.row["reference_root"]): run for run in searched}.values()
    stored = _union("no_copies", _read(files, _newest_versions(newest, schema.COPIES_FILE)))
    return f"""
        SELECT c.* FROM ({stored}) c JOIN finish_times USING (run_id) QUALIFY row_number() OVER (
            PARTITION BY least(image_id, other_image_id), greatest(image_id, other_image_id) ORDER BY finished DESC
        ) = 1
    """


def _newest_versions(runs: Iterable[StoredRun], file: str) -> list[UPath]:
    """For each run, the file from its newest scan that has one, or else its own."""
    versions = ([part.folder / file for part in (run, *run.scans) if file in part.files] for run in runs)
    return [found[-1] for found in versions if found]


def _with_scans(
    files: CatalogFiles, empty: str, runs: list[StoredRun], read: Callable[[Sequence[StoredFiles]], list[str]]
) -> str:
    """Rows about images. The newest scan that lists an image replaces all earlier rows about that image."""
    selects = read([run for run in runs if not run.scans])
    for run in (run for run in runs if run.scans):
        parts = list(enumerate([run, *run.scans]))
        rows = [f"SELECT *, {number} AS scan FROM ({rows})" for number, part in parts for rows in read([part])]
        listed = [
            f"SELECT image_id, {number} AS scan {images}"
            for number, part in parts[1:]
            for images in _read_all(files, [part], schema.IMAGES_FILE)
        ]
        last = _union("(SELECT image_id, 0 AS scan FROM no_images)", listed)
        selects.append(f"""
            SELECT * EXCLUDE (scan, last_scan) FROM ({_union(f"(SELECT *, 0 AS scan FROM {empty})", rows)})
            LEFT JOIN (SELECT image_id, max(scan) AS last_scan FROM ({last}) GROUP BY image_id) USING (image_id)
            WHERE scan = coalesce(last_scan, 0)
        """)
    return _union(empty, selects)


def _read_all(files: CatalogFiles, parts: Sequence[StoredFiles], start: str, mixed: bool = False) -> list[str]:
    return _read(files, [file for part in parts for file in part.starting_with(start)], mixed)


def _read(files: CatalogFiles, chosen: list[UPath], mixed: bool = False) -> list[str]:
    """A statement that reads the files, or none if there are none. `mixed` files may differ in their columns."""
    return [f"FROM read_parquet({files.addresses(chosen)}, union_by_name = {mixed})"] if chosen else []


def _union(empty: str, selects: list[str]) -> str:
    return " UNION ALL BY NAME ".join([f"FROM {empty}", *(f"({select})" for select in selects)])

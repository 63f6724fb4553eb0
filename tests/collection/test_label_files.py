"""Labels as people keep them: each is used, or stops the reading with the option to give, or is harmless."""

import gzip
import io
import json
import pickle
import zipfile

import pytest

from mining.collection import SourceOptions, inspect_collection, read_collection
from mining.errors import InputError

LABELS = ["cat", "dog", "cat", "dog", "dog", "cat"]
NAMES = [f"scan{number}.jpg" for number in range(6)]
PATIENTS = [f"patient_{number // 2}/{name}" for number, name in enumerate(NAMES)]
CLASSES = [f"{label}/{name}" for label, name in zip(LABELS, NAMES, strict=True)]


def lines(template, paths=PATIENTS, head=""):
    return head + "".join(
        template.format(path=path, name=NAMES[n], stem=NAMES[n][:-4], label=LABELS[n], n=n, dog=int(LABELS[n] == "dog"))
        + "\n"
        for n, path in enumerate(paths)
    )


def each(record):
    return json.dumps([record(path, label) for path, label in zip(PATIENTS, LABELS, strict=True)])


def sidecars(ending, content, paths=PATIENTS):
    return {path[:-4] + ending: content(label) for path, label in zip(paths, LABELS, strict=True)}


def workbook(*sheets, merged="", names="AB"):
    """The least that makes an Excel file."""
    main, relations = "http://schemas.openxmlformats.org/spreadsheetml/2006/main", "http://x/relationships"
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as book:
        listed = "".join(f'<sheet name="{names[n]}" sheetId="{n + 1}" r:id="r{n}"/>' for n in range(len(sheets)))
        links = "".join(
            f'<Relationship Id="r{n}" Target="worksheets/{n}.xml" Type="{relations}/worksheet"/>'
            for n in range(len(sheets))
        )
        book.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Type="{relations}/officeDocument" Target="xl/workbook.xml"/>'
            "</Relationships>",
        )
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns="{main}" xmlns:r="{relations}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for number, text in enumerate(sheets):
            cell = '<c t="inlineStr"><is><t>{}</t></is></c>'.format
            rows = "".join(f"<row>{''.join(map(cell, line.split(',')))}</row>" for line in text.splitlines())
            book.writestr(
                f"xl/worksheets/{number}.xml",
                f'<worksheet xmlns="{main}"><sheetData>{rows}</sheetData>{merged}</worksheet>',
            )
    return stream.getvalue()


def label_studio(path, label):
    result = [{"type": "choices", "value": {"choices": [label]}}, {"value": {"text": ["blurred"]}}]
    wrong = [{"value": {"choices": ["bird"]}}]
    return {
        "id": 1,
        "data": {"image": f"/data/upload/3/0a1b2c3d-{path.split('/')[1]}"},
        "annotations": [{"result": result}, {"was_cancelled": True, "result": wrong}],
        "predictions": [{"result": wrong}],
    }


BY_PATH = dict(zip(PATIENTS, LABELS, strict=True))
BY_STEM = {name[:-4]: label for name, label in zip(NAMES, LABELS, strict=True)}
BY_LABEL = {label: [path for path in PATIENTS if BY_PATH[path] == label] for label in ("cat", "dog")}
USED = {
    "deep table": {"meta/v2/metadata.csv": lines("{path},{label}", head="file_name,label\n")},
    "table in each folder": {
        f"patient_{n}/metadata.csv": f"file_name,label\n{NAMES[2 * n]},{LABELS[2 * n]}\n"
        f"{NAMES[2 * n + 1]},{LABELS[2 * n + 1]}"
        for n in range(3)
    },
    "ids and a diagnosis": {
        "m.csv": lines("L{n},{stem},{label},histo,4{n}", head="lesion_id,image_id,dx,dx_type,age\n")
    },
    "unusual names": {"m.csv": lines("{name},{label},{n}", head="Image Index,Finding Labels,Follow-up #\n")},
    "another language": {"m.csv": lines("{name};{label}", head="Bilder 2024\n\nDatei;Tier\n")},
    "id that is not the path": {"m.csv": lines("{n},{name},{label}", head="id,scan,label\n")},
    "addresses": {"m.csv": lines("https://example.org/a/{name}?s=1,{label}", head="url,label\n")},
    "no header": {"m.csv": lines("{path},{label}")},
    "no header, ids": {"m.tsv": lines("{stem}\t{label}")},
    "list": {"lists/all.txt": lines("{path} {label}", head="# made in May\n")},
    "list with a header": {"m.txt": lines("{path}   {label}", head="image label\n")},
    "list, label first": {"m.txt": lines("{label} {path}")},
    "list for each class": {f"{label}.txt": "\n".join(paths) for label, paths in BY_LABEL.items()},
    "attributes of -1 and 1": {
        "m.txt": "6\ncat dog\n"
        + "".join(f"{n} {'1 -1' if c == 'cat' else '-1  1'}\n" for n, c in zip(NAMES, LABELS, strict=True))
    },
    "workbook": {"m.xlsx": workbook("Read me\nAbout the study", lines("{name},{label}", head="Study\nFile,Class\n"))},
    "JSON mapping": {"m.json": BY_PATH},
    "JSON lists by class": {"m.json": BY_LABEL},
    "JSON records": {"m.json": each(lambda path, label: {"file": path, "label": label})},
    "JSON records under a key": {"m.json": {"images": [{"file_name": p, "label": c} for p, c in BY_PATH.items()]}},
    "JSON pairs": {"m.json": {"labels": list(BY_PATH.items())}},
    "JSON columns": {"m.json": {"path": dict(enumerate(PATIENTS)), "label": dict(enumerate(LABELS))}},
    "JSON lines": {"m.json": lines('{{"file": "{path}", "label": "{label}"}}')},
    "FiftyOne": {
        "labels.json": {"classes": ["cat", "dog"], "labels": {k: int(c == "dog") for k, c in BY_STEM.items()}}
    },
    "FiftyOne detections": {
        "labels.json": {"labels": {k: [{"label": c, "bounding_box": [0, 0, 1, 1]}] for k, c in BY_STEM.items()}}
    },
    "Label Studio": {"project.json": each(label_studio)},
    "Create ML": {
        "m.json": each(lambda path, label: {"image": path, "annotations": [{"label": label, "coordinates": {}}]})
    },
    "VIA": {
        "via.json": {
            f"{p}123": {
                "filename": p,
                "size": 123,
                "regions": [{"shape_attributes": {}, "region_attributes": {"pet": c}}],
            }
            for p, c in BY_PATH.items()
        }
    },
    "LabelMe": sidecars(".json", lambda label: {"shapes": [{"label": label, "points": [[1, 1]]}], "flags": {}}),
    "LabelMe flags": sidecars(
        ".json", lambda label: {"shapes": [], "flags": {"cat": label == "cat", "dog": label == "dog"}}
    ),
    "Supervisely": sidecars(".jpg.json", lambda label: {"tags": [], "objects": [{"classTitle": label}]}),
    "a word in a text file": sidecars(".txt", lambda label: label),
    "KITTI": sidecars(".txt", lambda label: f"{label} 0.00 0 -1.57 599.41 156.40 629.75 189.25"),
    "DOTA": sidecars(".txt", lambda label: f"gsd:0.1\n1 2 3 4 5 6 7 8 {label} 0"),
    "LabelMe's XML": sidecars(
        ".xml",
        lambda label: (
            f"<annotation><object><name>{label}</name></object>"
            "<object><name>bird</name><deleted>1</deleted></object></annotation>"
        ),
    ),
    "gzip": {"m.csv.gz": gzip.compress(lines("{path},{label}", head="path,label\n").encode())},
    "boxes without a header": {"m.csv": lines("{path},{dog},{dog},1{dog},2{dog},{label}")},
    "a sheet for each class": {"m.xlsx": workbook(*("\n".join(BY_LABEL[c]) for c in BY_LABEL), names=list(BY_LABEL))},
    "marks above a row of totals": {
        "m.xlsx": workbook(
            "file,cat,dog\n" + "".join(f"{p},{c == 'cat'},{c == 'dog'}\n" for p, c in BY_PATH.items()) + "Total,3,3"
        )
    },
    "FiftyOne samples": {
        "samples.json": {
            "samples": [{"filepath": p, "tags": [], "ground_truth": {"label": c}} for p, c in BY_PATH.items()]
        }
    },
    "COCO panoptic": {
        "panoptic.json": {
            "images": [{"id": n, "file_name": path} for n, path in enumerate(PATIENTS)],
            "annotations": [{"image_id": n, "segments_info": [{"category_id": c}]} for n, c in enumerate(LABELS)],
            "categories": [{"id": label, "name": label} for label in BY_LABEL],
        }
    },
    "CVAT": {
        "a.xml": lines('<image name="{name}"><tag label="{label}"/></image>', head="<annotations>") + "</annotations>"
    },
    "Markdown": {"README.md": lines("| `{path}` | {label} |", head="# Pets\n\n| File | Label |\n|:--|--:|\n")},
    "Datumaro": {
        "default.json": {
            "categories": {"label": {"labels": [{"name": "cat"}, {"name": "dog"}]}},
            "items": [{"id": p[:-4], "annotations": [{"label_id": int(c == "dog")}]} for p, c in BY_PATH.items()],
        }
    },
    "Cityscapes": sidecars("_gtFine_polygons.json", lambda label: {"objects": [{"label": label, "polygon": []}]}),
    "names with boxes": {"m.csv": lines("{stem},{label} {n} 2 30 40", head="ImageId,PredictionString\n")},
    "beside numbered splits": {
        "a.csv": lines("{path},{label}", head="file,finding\n"),
        "list_eval_partition.txt": lines("{path} {dog}"),
    },
    "beside the classes' scores": {"m.csv": lines("{path},{label},0.{n},0.2", head="path,label,class_0,class_1\n")},
    "the same labels twice": {"a.csv": lines("{path},{label}", head="path,label\n"), "b.json": BY_PATH},
    "predictions beside labels": {"a.json": BY_PATH, "predictions.csv": lines("{path},cat", head="path,label\n")},
}


@pytest.mark.parametrize("case", USED)
def test_a_file_that_names_the_images_is_used(tree, column, case):
    collection = read_collection(tree(*PATIENTS, files=USED[case]))
    assert column(collection) == {path: [label] for path, label in BY_PATH.items()}


UNCLEAR = {
    "two unknown columns": ({"m.csv": lines("{path},{label},x{dog}", head="path,Tier,Ort\n")}, "--category-column"),
    "two columns of labels": (
        {"m.csv": lines("{path},{label},{dog}", head="path,fine_label,coarse_label\n")},
        "fine_l",
    ),
    "columns without a header": ({"m.txt": lines("{stem} {dog} {dog} 1{dog}")}, "--category-column"),
    "unknown XML": ({"m.xml": lines('<i src="{name}" class="{label}"/>', head="<set>") + "</set>"}, "--format folders"),
    "unknown XML, no telling word": ({"m.xml": lines("<{label}>{name}</{label}>", head="<a>") + "</a>"}, "m.xml"),
    "no ending": ({"index": lines("{path} {label}")}, "index: names the images"),
    "other endings": ({"m.csv": lines("{stem}.dcm,{label}", head="file,finding\n")}, "m.csv: seems to hold"),
    "ids that are not the names": ({"train.csv": lines("X{n},{label}", head="id,target\n")}, "train.csv"),
    "MATLAB": ({"devkit/annos.mat": b"MATLAB 5.0\0\xff"}, "annos.mat"),
    "a table in a zip": ({"train.csv.zip": b"PK"}, "train.csv.zip"),
    "a gzip that is cut short": ({"m.csv.gz": gzip.compress(b"path,label")[:-9]}, "cut short"),
    "YAML for each image": (sidecars(".yaml", "label: {}".format), "scan0.yaml: this and 5 more"),
    "YOLO without names": (sidecars(".txt", lambda label: "0 0.5 0.5 1 1"), "--format yolo"),
    "shares of votes": ({"m.csv": lines("{path},0.{n},0.9{n}", head="path,cat,dog\n")}, "--category-column"),
    "YAML": ({"labels.yaml": lines("{path}: {label}")}, "labels.yaml"),
    "names that match no image": ({"labels.csv": lines("X{n},{label}", head="id,label\n")}, "labels.csv"),
    "a typing error among marks": (
        {"m.csv": lines("{path},{dog},0", head="path,a,b\n") + "x.jpg,l,1"},
        "'l' in the column 'a'",
    ),
    "broken table": ({"m.csv": lines("{path},{label},x", head="path,label\n")}, "line 2"),
    "broken JSON": ({"m.json": json.dumps(BY_PATH)[:-9]}, "not valid JSON"),
    "joined by id": (
        {
            "m.json": {
                "files": [{"n": n, "file": p} for n, p in enumerate(PATIENTS)],
                "labels": [[0, "cat"], [1, "dog"]],
            }
        },
        "m.json",
    ),
    "labels joined to the names": ({"m.csv": lines("{name}_{label},{n}", head="Image_Label,Pixels\n")}, "m.csv"),
    "a column of names for each class": ({"m.csv": "cat,dog\n" + lines("{name},scan{dog}.jpg")}, "--category-column"),
    "a second column with one value": (
        {"m.csv": lines("{path},{label},bird", PATIENTS[:5], "path,kind,also\n") + f"{PATIENTS[5]},cat,"},
        "perhaps kind, also",
    ),
    "two tables": (
        {"a.json": BY_PATH, "b.json": dict.fromkeys(PATIENTS, "cat") | {PATIENTS[0]: "dog"}},
        "several tables",
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_a_file_that_is_not_understood_stops_the_reading(tree, column, case):
    files, message = UNCLEAR[case]
    root = tree(*PATIENTS, files=files)
    with pytest.raises(InputError, match=message):
        read_collection(root)
    assert column(read_collection(root, need_labels=False)) == {path: [] for path in PATIENTS}
    assert column(read_collection(root, SourceOptions(format="folders")))[PATIENTS[0]] == ["patient_0"]


HARMLESS = {
    "README": {
        "README.txt": lines("{path} shows a {label}", CLASSES),
        "notes.txt": "Retake scan1.jpg\nand call the lab",
    },
    "file list": {"files.txt": lines("./{path}", CLASSES), "names.json": json.dumps(NAMES)},
    "file list with a header": {
        "files.csv": lines("{path},{label},90{dog},2024-05-0{dog}", CLASSES, "path,folder,size,date\n")
    },
    "checksums": {
        "sums.txt": lines("{n}" * 32 + "  {path}", CLASSES),
        "sums.json": {p: f"{n}" * 32 for n, p in enumerate(CLASSES)},
    },
    "listing of a folder": {"ls.txt": lines("-rw-r--r-- 1 me staff 90{dog} May 1 10:0{dog} {name}", head="total 6\n")},
    "exiftool": {
        "exif.csv": lines("./{path},A{dog},On{dog},{dog},{dog}", CLASSES, "SourceFile,Make,Flash,Sharpness,Contrast\n")
    },
    "exiftool as JSON": {
        "exif.json": json.dumps([{"SourceFile": p, "Make": p[0], "ProfileClass": "x"} for p in CLASSES])
    },
    "EXIF from a script": {
        "exif.csv": lines("{name},A{dog},B{dog},{dog}00,{dog}", head="filename,camera,lens,iso,flash\n")
    },
    "credits": {"sources.csv": lines("{name},A{dog},CC{dog},http://a/{n}", head="file,author,license,url\n")},
    "captions": sidecars(".txt", lambda label: f"a photo of a {label} on a sofa", CLASSES),
    "photo library": sidecars(".jpg.json", lambda label: {"title": label, "imageViews": "1", "geoData": {}}, CLASSES),
    "the folders as numbers": {"all.txt": lines("{path} {dog}", CLASSES)},
    "the folders again": {"meta/all.csv": lines("{path},{label}", CLASSES, "path,label\n")},
    "a few wrong ones": {"review/wrong.csv": f"path,label\n{CLASSES[0]},dog"},
    "a log of training": {"runs/results.csv": "epoch,loss\n0,0.5\n1,0.4", "config.yaml": "lr: 1", "bad.json": "{"},
    "about the classes": {"classes.csv": "class,label\ncat,feline\ndog,canine", "labels.txt": "cat\ndog"},
    "Ultralytics' cache": {"train.cache": lines("labels {path}", CLASSES)},
    "examples in Markdown": {"guide.md": f"| file | label |\n|--|--|\n| {CLASSES[0]} | dog |\n| {CLASSES[1]} | cat |"},
    "short captions": sidecars(".txt", "a {} photo".format, CLASSES),
    "places": {"places.csv": lines('{name},"Town {n}, France"', head="file,place\n")},
    "one remark": {"info.csv": lines("{path},retaken", CLASSES[:5], "file,remark\n") + f"{CLASSES[5]},"},
    "backup": {"backup.zip": b"PK"},
    "exports": {
        "matrix.csv": lines('{path},a,fit,"[""x""]"', CLASSES, "path,image_id,split,categories\n"),
        "keep.csv": lines("{path},x,train,,true,", CLASSES, "path,category,split,group,keep,reason\n"),
        "found.json": json.dumps([{"pattern_id": "a", "path": path, "category": "x"} for path in CLASSES]),
    },
}


@pytest.mark.parametrize("case", HARMLESS)
def test_side_files_change_nothing_in_class_folders(tree, case):
    before = read_collection(tree(*CLASSES))
    after = read_collection(tree(files=HARMLESS[case]))
    assert (after.format, after.images) == ("folders", before.images)


@pytest.mark.parametrize(
    "files",
    [
        {"m.yaml": lines("{path}: {label}", CLASSES)},
        {"m.pkl": pickle.dumps(dict(zip(CLASSES, LABELS, strict=True)))},
        {path[:-4] + ".txt": f"red collar, day, lawn, tag {n}" for n, path in enumerate(CLASSES)},
    ],
    ids=["YAML", "pickle", "tags"],
)
def test_what_may_be_labels_stops_the_reading_of_class_folders(tree, files):
    with pytest.raises(InputError, match="--format folders"):
        read_collection(tree(*CLASSES, files=files))


@pytest.mark.parametrize(
    "files",
    [
        {"m.csv": "file,label,label_2\na.jpg,cat,bird\nb.jpg,dog,"},
        {"m.csv": "file,label,secondary_label\na.jpg,cat,bird\nb.jpg,dog,"},
        {"a.txt": "cat, bird", "b.txt": "dog"},
        {"m.csv": "file,labels\na.jpg,cat|bird\nb.jpg,dog", "boxes.csv": "file,label,x\na.jpg,cat,1"},
    ],
)
def test_a_second_label_is_kept(tree, column, files):
    assert column(read_collection(tree("a.jpg", "b.jpg", files=files))) == {"a.jpg": ["bird", "cat"], "b.jpg": ["dog"]}


def test_labels_that_contradict_class_folders_in_part_need_a_choice(tree):
    root = tree(*CLASSES, files={"x/m.csv": lines("{path},ill{dog}", CLASSES[:3], "path,finding\n")})
    with pytest.raises(InputError, match="labels 50% of the images"):
        read_collection(root)
    assert inspect_collection(read_collection(root, SourceOptions(format="table"))).categories == {"ill0": 2, "ill1": 1}


@pytest.mark.parametrize("text", ["patient_id,label\n{0},x\n{1},y\n{2},x", "set/a/{0}/,x\nset/a/{1}/,y\nset/a/{2}/,x"])
def test_a_row_for_each_folder_labels_its_images_as_a_group(tree, column, text):
    root = tree(*PATIENTS, files={"m.csv": text.format("patient_0", "patient_1", "patient_2")})
    for collection in read_collection(root), read_collection(root / "m.csv"):
        assert collection.images["categories"].to_pylist() == [["x"], ["x"], ["y"], ["y"], ["x"], ["x"]]
        assert len(set(column(collection, "group").values())) == 3


def test_lists_give_class_folders_their_split(tree, column):
    files = {"meta/train.txt": "\n".join(path[:-4] for path in CLASSES[:4]), "meta/test.txt": "\n".join(CLASSES[4:])}
    collection = read_collection(tree(*CLASSES, files=files))
    assert column(collection, "split") == dict(zip(CLASSES, ["fit"] * 4 + ["held_out"] * 2, strict=True))
    assert column(collection)[CLASSES[0]] == ["cat"]


def test_a_table_without_folders_finds_the_images_of_its_split(tree, column):
    files = {"train.csv": "id,label\n1,cat\n2,dog\n", "test.csv": "id\n1\n", "sample_submission.csv": "id,label\n1,x\n"}
    root = tree("train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg", files=files)
    assert column(read_collection(root)) == {"train_images/1.jpg": ["cat"], "train_images/2.jpg": ["dog"]}


@pytest.mark.parametrize(
    "files",
    [
        {"val.csv": "file,label\nc.jpg,cat\nd.jpg,dog"},
        {
            "val/val_annotations.txt": "c.jpg\tcat\t0\t1\t9\t9\nd.jpg\tdog\t2\t2\t8\t9",
            "train/cat/boxes.txt": "a.jpg\t0\t1\t9\t9",
        },
    ],
)
def test_class_folders_for_training_and_a_table_for_the_rest(tree, column, files):
    expected = {"train/cat/a.jpg": "cat", "train/dog/b.jpg": "dog", "val/c.jpg": "cat", "val/d.jpg": "dog"}
    collection = read_collection(tree(*expected, files=files))
    assert column(collection) == {path: [label] for path, label in expected.items()}
    assert collection.images["split"].to_pylist() == ["fit", "fit", "held_out", "held_out"]


def test_numbers_that_lost_their_zeros_in_a_spreadsheet(tree, column):
    root = tree("scans/001.jpg", "scans/010.jpg", files={"t.xlsx": workbook("ID,Diagnosis\n1,x\n10,y")})
    assert column(read_collection(root)) == {"scans/001.jpg": ["x"], "scans/010.jpg": ["y"]}


def test_images_that_go_on_in_a_second_folder(tree, column):
    root = tree("images/a.jpg", "images_2/b.jpg", files={"t.csv": "file,label\na.jpg,x\nb.jpg,y"})
    assert column(read_collection(root)) == {"images/a.jpg": ["x"], "images_2/b.jpg": ["y"]}


def test_two_paths_from_another_machine_never_share_one_file(tree):
    root = tree("pics/1.jpg", "pics/2.jpg", files={"t.csv": "file,label\nQ:/a/1.jpg,x\nQ:/b/1.jpg,y\nQ:/b/2.jpg,z"})
    assert inspect_collection(read_collection(root)).categories == {"z": 1}


def test_a_list_with_spaces_in_paths_and_labels(tree, column):
    expected = {"my pics/a 1.jpg": ["hot dog"], "my pics/b.jpg": ["pie"], "my pics/c.jpg": ["hot dog"]}
    root = tree(*expected, files={"t.txt": "".join(f"{path} {label}\n" for path, (label,) in expected.items())})
    assert column(read_collection(root)) == column(read_collection(root / "t.txt")) == expected


def test_a_merged_cell_labels_all_its_rows(tree, column):
    book = workbook("file,label\na.jpg,x\nb.jpg,\nc.jpg,y", merged='<mergeCells><mergeCell ref="B2:B3"/></mergeCells>')
    root = tree("a.jpg", "b.jpg", "c.jpg", files={"t.xlsx": book})
    assert column(read_collection(root / "t.xlsx")) == {"a.jpg": ["x"], "b.jpg": ["x"], "c.jpg": ["y"]}


def read_cells(tree, header, cells, **options):
    names = [f"{number}.jpg" for number in range(len(cells))]
    text = f"file\t{header}\n" + "".join(f"{name}\t{cell}\n" for name, cell in zip(names, cells, strict=True))
    return read_collection(tree(*names, files={"t.tsv": text}), SourceOptions(**options)).images.to_pydict()


@pytest.mark.parametrize(
    "cell",
    [
        *("a|b", "b; a", "a,b", "a, b", "a b", '["a", "b"]', "['a', 'b']", "['a' 'b']", "('a', 'b')", "[a, b]"),
        *('{"choices": ["a", "b"]}', '{"a": 1, "b": true, "c": 0}', '[{"label": "a"}, {"name": "b"}]'),
        *(
            "{a,b}",
            'c("a", "b")',
            "a:1;b:1;c:0",
            '[{"name": "a"}, {"name": "b", "value": 1}, {"name": "c", "value": 0}]',
        ),
        '[{"value": {"choices": ["a", "b"]}}, {"value": {"rating": 3}}, {"value": {"number": 1}}]',
        '[{"label": "a"}, {"label": "b", "confidence": 0.7}, {"label": "c", "present": false}]',
    ],
)
def test_several_labels_in_a_cell(tree, cell):
    assert read_cells(tree, "label", ["a", "b", cell])["categories"] == [["a"], ["b"], ["a", "b"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["dog", "hot dog", "sled dog"],
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "crane"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
        [f"{colour} {kind}" for colour in ("red", "blue", "pale") for kind in ("car", "bus", "van")],
        ["(none)", "-1", "1"],
    ],
)
def test_names_with_spaces_or_commas_stay_whole(tree, cells):
    assert read_cells(tree, "label", cells)["categories"] == [[cell] for cell in cells]


def test_labels_that_differ_in_letter_case_are_one_unless_short(tree):
    cells = ["CAT", "cat", "cat", "a", "A"]
    assert read_cells(tree, "label", cells)["categories"] == [["cat"], ["cat"], ["cat"], ["a"], ["A"]]


def test_rarer_separators(tree):
    assert read_cells(tree, "label", ["a b", "c", '"a b\nc"'])["categories"][2] == ["a b", "c"]
    with pytest.raises(InputError, match=r"--category-separator \+"):
        read_cells(tree, "label", ["a", "b", "a+b"])
    assert read_cells(tree, "label", ["a", "b", "a+b"], category_separator="+")["categories"][2] == ["a", "b"]
    assert read_cells(tree, "one\ttwo", ["a\tb", "b\t"], category_column="one,two")["categories"] == [["a", "b"], ["b"]]


def test_spaces_that_may_separate_labels_need_a_choice(tree):
    cells = ["clear primary", "haze primary", "cloudy", "clear primary slash_burn"]
    with pytest.raises(InputError, match="--category-separator"):
        read_cells(tree, "tags", cells)
    assert read_cells(tree, "tags", cells, category_separator="space")["categories"][0] == ["clear", "primary"]


@pytest.mark.parametrize(
    ("header", "cells", "categories", "uncertain"),
    [
        ("a\tb", ["1.0\t0.0", "-1.0\t1.0", "\t0"], [["a"], ["b"], []], [[], ["a"], ["a"]]),
        ("a\tb", ["x\t", "\tX", "\t"], [["a"], ["b"], []], [[], [], []]),
        ("a\tb", ["1.0e+00\t0,0E-01", "\N{MINUS SIGN}1\t1"], [["a"], ["b"]], [[], ["a"]]),
        ("a\tb", ["1\t-1", "-1\t1"], [["a"], ["b"]], [[], []]),
        ("a\tb", ["1\t", "-1\t1"], [["a"], ["b"]], [["b"], ["a"]]),
        (
            "Sex\tAge\ttrain\tbus\tfold",
            ["0\t7\tTrue\tFalse\t1", "1\t9\tyes\tyes\t0"],
            [["train"], ["bus", "train"]],
            [[], []],
        ),
        ("label\tpresent", ["a\t1", "a\t0", "a\t-1", "a\t"], [["a"], [], [], []], [[], [], ["a"], ["a"]]),
        ("labels", ["[0, 1, 1]", "[1 0 0]"], [["1", "2"], ["0"]], [[], []]),
        ("class\tlabel_id", ["a\t0", "b\t1"], [["a"], ["b"]], [[], []]),
    ],
)
def test_absent_labels_are_no_positives_and_uncertain_ones_no_negatives(tree, header, cells, categories, uncertain):
    images = read_cells(tree, header, cells)
    assert (images["categories"], images["uncertain"]) == (categories, uncertain)
    assert all(images["annotated"])


def test_a_row_for_every_image_and_category_says_which_hold(tree, column):
    text = "file,label,state\n1.jpg,a,yes\n1.jpg,b,no\n2.jpg,a,no\n2.jpg,b,yes"
    assert column(read_collection(tree("1.jpg", "2.jpg", files={"t.csv": text}))) == {"1.jpg": ["a"], "2.jpg": ["b"]}


def test_a_table_in_a_folder_beside_its_images(tree):
    root = tree("images/a.jpg", files={"labels/t.csv": "file,label\na.jpg,x"})
    assert inspect_collection(read_collection(root / "labels/t.csv")).categories == {"x": 1}


def test_minus_one_among_class_numbers_is_no_category(tree):
    images = read_cells(tree, "label", ["0", "1", "-1"])
    assert (images["categories"], images["annotated"]) == ([["0"], ["1"], []], [True, True, False])


def test_chosen_columns_of_marks_and_the_other_columns_as_attributes(tree):
    images = read_cells(tree, "a\tb\tage\tward", ["1\t0\t7\t007", "0\t1\t\tx"], category_column="a,b")
    assert images["categories"] == [["a"], ["b"]]
    assert list(map(json.loads, images["attributes"])) == [{"age": 7, "ward": "007"}, {"age": None, "ward": "x"}]


def test_the_keep_export_reads_back_without_the_images_to_drop(tree, column):
    text = "path,category,split,group,keep,reason\na.jpg,x,train,,true,\n"
    text += "b.jpg,x,train,,false,copy\n'-c.jpg,'=y,test,,true,"
    root = tree("a.jpg", "b.jpg", "-c.jpg", files={"keep.csv": text})
    assert column(read_collection(root / "keep.csv")) == {"a.jpg": ["x"], "-c.jpg": ["=y"]}


def test_no_readable_image_is_an_error(tree):
    with pytest.raises(InputError, match=r"None of the 1 image.*file not found"):
        inspect_collection(read_collection(tree(files={"t.csv": "path,label\ngone.jpg,x"}) / "t.csv"))

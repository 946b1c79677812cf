"""Pascal VOC: an XML file an image, beside it or in a folder of its own, with or without ImageSets."""

import posixpath
import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from oxherd.data.ingest.annotations import Annotations, Row, box_around_rotated, enclosing_box, is_set
from oxherd.data.ingest.formats.sidecars import Sidecar, Sidecars
from oxherd.data.ingest.formats.xml_text import BrokenXmlError, parse_xml, root_tag
from oxherd.data.ingest.image_index import ImageIndex, stem
from oxherd.data.ingest.source import Source, text_lines
from oxherd.data.ingest.split_names import split_in

_LIST_NAME = re.compile(r"(train|training|trainval|val|valid|validation|test|testing)\.txt")
_CLASS_LIST = re.compile(r".*/imagesets/main/[^/]+_(train|trainval|val|test)\.txt")
_PRESENCE_FLAG = re.compile(rb"\s-?[01][ \t]*([\r\n]|$)")


def recognise(source: Source) -> str | None:
    heads = source.heads(source.candidates(".xml"), 2**12)
    return next((file for file, head in heads if root_tag(head) == "annotation"), None)


def read(annotations: Annotations) -> None:
    source, image_index = annotations.source, ImageIndex(annotations.source)
    sidecars = Sidecars(annotations, image_index, relative=False)
    files = source.with_suffix(".xml")
    own_stems = {stem(file[:-4]) for file in files}
    for file, content in source.read_each(sidecars.chosen_among(files)):
        matches = sidecars.named_like(file)
        if not matches and root_tag(content.replace(b"\0", b"")) != "annotation":
            continue
        try:
            root = parse_xml(content, source.name(file))
        except BrokenXmlError as error:
            sidecars.mark_unreadable(file, matches, str(error))
            continue
        if root.tag != "annotation":
            continue
        # The XML file's own name comes first, because <filename> goes stale when files are renamed.
        written = root.findtext("filename") or root.findtext("path") or ""
        if len(matches) != 1 and (stem(written) == stem(file[:-4]) or stem(written) not in own_stems):
            matches = image_index.find(written, file, image_index.split_of(file)) or matches
        size = root.findtext("size/width"), root.findtext("size/height")
        sidecars.attach(Sidecar(file, _rows(root, source.name(file), annotations), size), matches)
    _read_image_sets(sidecars, own_stems)
    sidecars.finish()
    annotations.sort_classes()


def _rows(root: Element, name: str, annotations: Annotations) -> list[Row]:
    """Corners are taken as written: VOC itself counts pixels from 1, but the tools that write it count from 0."""
    rows: list[Row] = []
    for item in root.iter("object"):
        label = (item.findtext("name") or "").strip()
        try:
            if item.find("bndbox") is not None:
                x1, y1, x2, y2 = (_number(item.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
                if upright := box_around_rotated(
                    (x1, y1, x2, y2), item.findtext("attributes/*[name='rotation']/value")
                ):
                    x1, y1, x2, y2 = upright
                    annotations.problems.add("shape_to_box", name)
            else:
                points = item.iterfind("polygon//*")
                x1, y1, x2, y2 = enclosing_box([_number(point.text) for point in points if point.tag[0] in "xy"])
                annotations.problems.add("shape_to_box", name)
        except ValueError:
            label = ""
        if label:
            rows.append((x1, y1, x2, y2, annotations.class_index(label), False, is_set(item.findtext("difficult")), 0))
        else:
            annotations.problems.add("malformed_box", name)
    return rows


def _number(text: str | None) -> float:
    return float(text or "")


def _image_sets(source: Source) -> dict[str, str]:
    """Each list of images, with its name, such as trainval."""
    texts = source.with_suffix(".txt")
    files = [file for file in texts if _LIST_NAME.fullmatch(posixpath.basename(file).lower())]
    files = [file for file in files if file.lower().split("/")[-2] not in ("action", "layout", "segmentation")]
    files = [file for file in files if "/imagesets/" in file.lower()] or files
    lists = {file: posixpath.basename(file).lower()[:-4] for file in files}
    # VoTT writes only a list for each class, which flags every image of the split as having that class or not.
    covered = {name if name == "trainval" else split_in(name) for name in lists.values()}
    by_class = {file: m[1] for file in texts if (m := _CLASS_LIST.fullmatch(file.lower())) and m[1] not in covered}
    return lists | {file: by_class[file] for file, head in source.heads(list(by_class)) if _PRESENCE_FLAG.search(head)}


def _read_image_sets(sidecars: Sidecars, xml_stems: set[str]) -> None:
    annotations, source = sidecars.annotations, sidecars.annotations.source
    lists, seen = _image_sets(source), set()
    members: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for file, content in source.read_each(list(lists)):
        list_name = lists[file]
        split = str(split_in(list_name))
        # Looked up from the dataset's folder, which tells VOC2007's images from VOC2012's.
        anchor = re.sub(r"/imagesets(/main)?(?=/[^/]+$)", "", file, flags=re.IGNORECASE)
        for line in text_lines(content, file):
            if not line or line.startswith("#"):
                continue
            # A line may go on with a presence flag or with the XML file's path.
            entry = line if sidecars.image_index.has_stem(line) else re.sub(r"(\s+(-?[01]|\S+\.xml)|\.xml)$", "", line)
            if (key := (posixpath.dirname(file), list_name, entry)) in seen:
                continue
            seen.add(key)
            matches = sidecars.image_index.find(entry, anchor, split)
            if not matches and stem(entry) in xml_stems:
                continue  # already counted as orphan labels
            if image := annotations.only_match(matches, f"{entry} (in {source.name(file)})", split):
                members["trainval" if list_name == "trainval" else split][image] = None
    # trainval is train and val together, so it only adds the images that neither lists.
    members["train"] |= {image: None for image in members.pop("trainval", ()) if image not in members["val"]}
    for split, images in members.items():
        for image in images:
            sidecars.listed[image].append(split)

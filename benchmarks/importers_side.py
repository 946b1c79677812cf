"""The half of `importers.py` that runs in the tools' environment: import each folder, and export it again."""

import json
import os
import shutil
import sys
from pathlib import Path

work = Path(sys.argv[1])
# The converter then reads each image from the folder, and asks no server for it.
os.environ |= {"LOCAL_FILES_DOCUMENT_ROOT": str(work), "LOCAL_FILES_SERVING_ENABLED": "true"}


def through_datumaro(format: str) -> None:
    import datumaro

    dataset = datumaro.Dataset.import_from(str(work / format), format)
    dataset.export(str(work / "exports" / f"{format}-by-datumaro"), "cvat", save_media=True)


def through_label_studio(format: str, images: str) -> None:
    """Each prediction is validated, accepted as a reviewer would, and exported as COCO."""
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
    from label_studio_sdk.converter.imports.yolo import convert_yolo_to_ls
    from label_studio_sdk.label_interface import LabelInterface

    folder, file, config = work / format, work / f"{format}.json", work / f"{format}.label_config.xml"
    settings = {"out_type": "predictions", "image_root_url": f"/data/local-files/?d={images}/"}
    if format == "coco":
        convert_coco_to_ls(str(folder / "annotations/instances_default.json"), str(file), **settings)
    elif format == "yolo":
        convert_yolo_to_ls(str(folder), str(file), **settings)
    else:
        file, config = folder / "tasks.json", folder / "label_config.xml"
    tasks, interface = json.loads(file.read_text()), LabelInterface(config.read_text())
    interface.validate()
    for number, task in enumerate(tasks):
        (prediction,) = task.pop("predictions", None) or [{"result": []}]
        if format == "label-studio":
            assert not (errors := interface.validate_prediction(prediction, return_errors=True)), errors
        task |= {"id": number, "annotations": [{"id": number, "result": prediction["result"]}]}
        task["data"]["image"] = task["data"]["image"].replace("?d=", f"?d={format}/")
    (reviewed := work / f"{format}-reviewed.json").write_text(json.dumps(tasks))
    export = work / "exports" / f"{format}-by-label-studio"
    converter = Converter(config.read_text(), str(work), download_resources=False)
    converter.convert_to_coco(str(reviewed), str(export), is_dir=False)
    shutil.copytree(folder / images, export / "images", dirs_exist_ok=True)


through_datumaro("coco")
through_datumaro("yolo")
through_label_studio("coco", "images/default")
through_label_studio("yolo", "images")
through_label_studio("label-studio", "images")

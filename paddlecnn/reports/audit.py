"""The page on which a user corrects labels, and downloads a table that `train` reads."""

import os
from dataclasses import replace
from pathlib import Path

from paddlecnn.data.images.decoding import open_image
from paddlecnn.data.parallel import ordered_map
from paddlecnn.data.suspects import AuditedImage, LabelAudit
from paddlecnn.reports.page import image_url, write_page
from paddlecnn.reports.tables import csv_line

MOST_DOUBTED = 500
MOST_OUTLIERS = 60
MOST_GROUPS = 30
MOST_IN_GROUP = 7
TABLE_NAME = "corrected-labels.csv"
_THUMBNAIL_SIDE = 288


def write_audit_page(path: Path, name: str, audit: LabelAudit) -> None:
    doubted, outliers = audit.doubted[:MOST_DOUBTED], audit.outliers[:MOST_OUTLIERS]
    groups = audit.look_alikes[:MOST_GROUPS]
    rows = {suspect.row for suspect in doubted + outliers}
    rows.update(row for group in groups for row in group[:MOST_IN_GROUP])

    def thumbnail(row: int) -> tuple[int, str]:
        return row, image_url(open_image(audit.images[row].source, longest=_THUMBNAIL_SIDE))

    write_page(
        path,
        "audit.html",
        name=name,
        audit=audit,
        doubted=doubted,
        outliers=outliers,
        look_alikes=groups,
        most_in_group=MOST_IN_GROUP,
        thumbnails=dict(ordered_map(thumbnail, rows)),
        table=_label_table(audit),
    )


def _label_table(audit: LabelAudit) -> dict[str, object] | None:
    """The lines from which the page's script puts the table together; None if there are no files.

    Paths are absolute, since the browser chooses the folder that the table is saved in.
    """
    if not all(isinstance(image.source, str | os.PathLike) for image in audit.images):
        return None
    columns = ["label"]
    if audit.has_splits:
        columns.append("split")
    if any(image.group is not None for image in audit.images):
        columns.append("group")

    def line(image: AuditedImage) -> str:
        file = Path(str(image.source)).absolute()
        return csv_line([str(file), *(getattr(image, column) for column in columns)])

    return {
        "name": TABLE_NAME,
        "header": csv_line(["path", *columns]),
        "lines": [line(image) for image in audit.images],
        "accepted": {
            suspect.row: line(replace(audit.images[suspect.row], label=suspect.suggested))
            for suspect in audit.doubted[:MOST_DOUBTED]
        },
    }

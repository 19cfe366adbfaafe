"""Selection of the label fields of a cloud."""

import re
from dataclasses import dataclass

import numpy as np

from fieldpheno.ears.clouds.cloud import Cloud
from fieldpheno.errors import DatasetError

_DEFAULT_FIELD_NAMES = ("pid", "label", "labels", "class", "classification", "ear_id")


@dataclass(frozen=True)
class LabelFields:
    """The `labels` settings. A field is specified by name or, in text without a header, by column number."""

    field: str | None = None
    """The class field. By default, the first of pid, label, class, classification and ear_id."""
    ear: int | None = None
    """The class value of ears. It is optional if the classes are 0 and 1, and 1 is ear."""
    instances: str | None = None
    """The instance id field. Without it or an ear_id field, ears are separated by the gaps between them."""

    def read(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the ear mask of `cloud`, and its instance ids if it has any."""
        name = _find_field(cloud, (self.field,) if self.field else _DEFAULT_FIELD_NAMES, "--label")
        classes = cloud.fields[name]
        instances = (
            cloud.fields[_find_field(cloud, (self.instances,), "--instances")] if self.instances else None
        )
        if self.ear is not None:
            return classes == self.ear, instances
        if _normalize_field_name(name) == "ear_id":
            return classes > 0, classes if instances is None else instances
        if not np.isin(classes, (0, 1)).all():
            values = ", ".join(f"{value:g}" for value in np.unique(classes)[:8])
            raise DatasetError(
                f"{cloud.name}: {name} contains {values}. Specify the ear class with --ear-label or, "
                "in a configuration, under labels."
            )
        return classes == 1, instances


def _find_field(cloud: Cloud, requested_names: tuple[str, ...], option: str) -> str:
    names = {_normalize_field_name(name): name for name in cloud.fields}
    for name in map(_normalize_field_name, requested_names):
        if name in names:
            return names[name]
    raise DatasetError(
        f"{cloud.name} has no field {' or '.join(requested_names)}; "
        f"it has {', '.join(cloud.fields) or 'none'}. "
        f"Specify the field with {option} or, in a configuration, under labels."
    )


def _normalize_field_name(name: str) -> str:
    """Return `name` in lower case and without a prefix, such as CloudCompare's `scalar_`."""
    return re.sub(r"^(scalar|column)_", "", name.lower().replace(" ", "_"))

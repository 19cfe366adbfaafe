"""Parent-child relations between layers, with which QGIS lists a plant's leaves in its attribute form."""

import sqlite3
from typing import NamedTuple

from fieldpheno.output.database import list_columns


class Relation(NamedTuple):
    parent: str
    child: str
    column: str


_RELATIONS = (
    Relation("plants", "leaves", "plant_id"),
    Relation("tracks", "observations", "track_id"),
    Relation("tracks", "absences", "track_id"),
    Relation("plots", "plot_flights", "plot_id"),
)


def find_relations(database: sqlite3.Connection) -> list[Relation]:
    """Return the relations whose layers and columns are in `database`."""
    return [
        relation
        for relation in _RELATIONS
        if all(
            relation.column in list_columns(database, layer) for layer in (relation.parent, relation.child)
        )
    ]


def create_relations(database: sqlite3.Connection) -> list[Relation]:
    """Index and return the relations in `database`.

    They have no foreign keys, with which GDAL would refuse to replace a parent layer.
    """
    relations = find_relations(database)
    for parent, child, column in relations:
        for layer in (parent, child):
            database.execute(f"CREATE INDEX IF NOT EXISTS {layer}_{column} ON {layer} ({column})")
    return relations


def remove_foreign_key(database: sqlite3.Connection) -> None:
    """Remove the foreign key of an earlier release, which deletes the leaves of plants that QGIS merges."""
    (version,) = database.execute("PRAGMA schema_version").fetchone()
    database.execute("PRAGMA writable_schema = ON")
    clause = ", FOREIGN KEY (plant_id) REFERENCES plants (fid) ON DELETE CASCADE"
    database.execute("UPDATE sqlite_master SET sql = replace(sql, ?, '') WHERE name = 'leaves'", [clause])
    database.execute(f"PRAGMA schema_version = {version + 1}")
    database.execute("PRAGMA writable_schema = RESET")

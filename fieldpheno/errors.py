"""Exceptions. Each message names the file, the cause and the fix."""


class FieldphenoError(Exception):
    """An error that the user can fix."""


class ModelError(FieldphenoError):
    """A model is missing, damaged or from a later release."""


class DeviceError(FieldphenoError):
    """The device that was requested cannot be used."""


class MissingExtraError(FieldphenoError, ImportError):
    """A command requires optional dependencies that are not installed."""


class ConfigError(FieldphenoError):
    """An option or a configuration file is invalid."""


class DatasetError(FieldphenoError):
    """Labeled data is incomplete or inconsistent."""


class MosaicError(FieldphenoError):
    """A mosaic is missing or damaged, or lacks a scale or color bands."""


class OutputError(FieldphenoError):
    """A result cannot be written to the requested path."""


class ResultError(FieldphenoError):
    """A file is not a result that this release can read."""


class PlotsError(FieldphenoError):
    """The plots or their field book cannot be used."""


class ElevationError(FieldphenoError):
    """A surface or terrain model cannot be used."""


class CampaignError(FieldphenoError):
    """A campaign, or one of its flights, cannot be processed."""


class ClusterError(FieldphenoError):
    """A Dask cluster cannot be reached, or cannot do the work."""


class CloudError(FieldphenoError):
    """A point cloud is missing, damaged or empty."""

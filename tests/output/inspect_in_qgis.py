"""Open results in QGIS, under the system Python, and print their properties as JSON.

Usage: inspect_in_qgis.py RESULT.gpkg ...   An image of each project is saved as RESULT.qgis.png.
"""

import json
import sys
from pathlib import Path

from qgis import core
from qgis.PyQt.QtCore import QSize


def describe_layer(layer):
    properties = {"is_valid": layer.isValid(), "crs": layer.crs().authid()}
    if not isinstance(layer, core.QgsVectorLayer):
        return properties
    properties["aliases"] = {field.name(): field.alias() for field in layer.fields()}
    if renderer := layer.renderer():
        properties["attributes"] = sorted(
            set(renderer.usedAttributes(core.QgsRenderContext())) & set(properties["aliases"])
        )
        properties["legend"] = [item.label() for item in renderer.legendSymbolItems()]
        properties["is_visible_zoomed_out"] = layer.isInScaleRange(1000)
    return properties


def render_project(project, path):
    settings = core.QgsMapSettings()
    settings.setLayers([project.mainAnnotationLayer(), *project.layerTreeRoot().checkedLayers()])
    settings.setExpressionContext(project.createExpressionContext())
    settings.setDestinationCrs(project.crs())
    settings.setEllipsoid(project.ellipsoid())
    extent = project.viewSettings().defaultViewExtent()
    settings.setOutputSize(QSize(1200, round(1200 * extent.height() / extent.width())))
    settings.setExtent(extent)
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(str(path))
    return [error.message for error in job.errors()]


def edit_plants(plants):
    """Split one plant and delete another, and return whether both edits were committed."""
    first, second = (plants.getFeature(fid) for fid in (1, 2))
    box = first.geometry().boundingBox()
    plants.startEditing()
    plants.selectByIds([first.id()])
    plants.splitFeatures(
        [core.QgsPointXY(box.center().x(), y) for y in (box.yMinimum() - 1, box.yMaximum() + 1)]
    )
    return (
        bool(plants.editBuffer().addedFeatures())
        and plants.deleteFeature(
            second.id(), core.QgsVectorLayer.DeleteContext(True, core.QgsProject.instance())
        )
        and plants.commitChanges()
    )


def inspect_result(path):
    project = core.QgsProject.instance()
    assert project.read(f"geopackage:{path}?projectName=fieldpheno")
    properties = {"project": {layer.name(): describe_layer(layer) for layer in project.mapLayers().values()}}
    properties["errors"] = render_project(project, path.with_suffix(".qgis.png"))
    properties["relations"] = {
        relation.name(): len(list(relation.getRelatedFeatures(relation.referencedLayer().getFeature(1))))
        for relation in project.relationManager().relations().values()
    }
    names = [layer.name() for layer in project.mapLayers().values() if layer.providerType() == "ogr"]
    if (plants := project.mapLayer("fieldpheno_plants")) and plants.featureCount() > 1:
        properties["is_editable"] = edit_plants(plants)
    project.clear()
    layers = {name: core.QgsVectorLayer(f"{path}|layername={name}", name) for name in names}
    properties["standalone"] = {name: describe_layer(layer) for name, layer in layers.items()}
    return properties


def record_warning(message, tag, level):
    if level in (core.Qgis.Warning, core.Qgis.Critical):
        warnings.append(f"{tag}: {message}")


warnings = []
application = core.QgsApplication([], False)
application.initQgis()
application.messageLog().messageReceived.connect(record_warning)
results = {Path(path).stem: inspect_result(Path(path)) for path in sys.argv[1:]}
print(json.dumps({"results": results, "warnings": warnings}))
application.exitQgis()

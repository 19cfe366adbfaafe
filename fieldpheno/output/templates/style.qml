{% from "symbology.xml" import render_layer_attributes, render_symbology %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="Symbology|Labeling|Fields|Forms|Rendering" {{ render_layer_attributes(style) }}>
{{ render_symbology(style) }}
</qgis>

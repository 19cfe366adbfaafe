{# Macros for both the default style of a layer and its entry in the project. #}

{% macro render_layer_attributes(style) -%}
hasScaleBasedVisibilityFlag="{{ 1 if style.max_scale_denominator else 0 }}" minScale="{{ style.max_scale_denominator or 1e8 }}" maxScale="0"
simplifyDrawingHints="1" simplifyDrawingTol="1" simplifyAlgorithm="0" simplifyLocal="1" simplifyMaxScale="1"
labelsEnabled="{{ 1 if style.label_column else 0 }}"
{%- endmacro %}

{% macro format_rgba(color, opacity=1) -%}
{% for start in (1, 3, 5) %}{{ color[start:start + 2] | int(base=16) }},{% endfor %}{{ (255 * opacity) | int }}
{%- endmacro %}

{% macro render_options(values) %}
<Option type="Map">
  {% for name, value in values.items() %}
  <Option type="QString" name="{{ name }}" value="{{ value }}"/>
  {% endfor %}
</Option>
{% endmacro %}

{% macro render_symbol(style, legend_class, name) %}
{% set is_point = style.geometry_type == "Point" %}
{% if "LineString" in style.geometry_type %}
<symbol name="{{ name }}" type="line" alpha="1" clip_to_extent="1">
  <layer class="SimpleLine" enabled="1">
    {{ render_options({
      "line_color": format_rgba(legend_class.color),
      "line_width": style.outline_width_mm,
      "line_width_unit": "MM",
      "capstyle": "flat",
    }) }}
  </layer>
</symbol>
{% else %}
<symbol name="{{ name }}" type="{{ 'marker' if is_point else 'fill' }}" alpha="1" clip_to_extent="1">
  <layer class="{{ 'SimpleMarker' if is_point else 'SimpleFill' }}" enabled="1">
    {{ render_options({
      "color": format_rgba(legend_class.color, style.fill_opacity),
      "outline_color": format_rgba(style.outline_color or legend_class.color),
      "outline_width": style.outline_width_mm,
      "outline_width_unit": "MM",
    }) if not is_point else render_options({
      "name": "circle",
      "color": format_rgba(legend_class.color),
      "outline_style": "no",
      "size": 0.08,
      "size_unit": "RenderMetersInMapUnits",
      "size_map_unit_scale": "3x:0,0,1,0.6,1,3",
    }) }}
  </layer>
</symbol>
{% endif %}
{% endmacro %}

{% macro render_symbology(style) %}
{% if style.geometry_type %}
<renderer-v2 type="{{ style.renderer }}" attr="{{ style.attribute }}" graduatedMethod="GraduatedColor">
  {% if style.renderer == "graduatedSymbol" %}
  <ranges>
    {% for legend_class in style.classes %}
    <range symbol="{{ loop.index0 }}" lower="{{ legend_class.lower_bound }}" upper="{{ legend_class.upper_bound }}" label="{{ legend_class.label }}" render="true"/>
    {% endfor %}
  </ranges>
  {% elif style.renderer == "categorizedSymbol" %}
  <categories>
    {% for legend_class in style.classes %}
    <category symbol="{{ loop.index0 }}" value="{{ legend_class.label }}" label="{{ legend_class.label }}" render="true"/>
    {% endfor %}
  </categories>
  {% endif %}
  <symbols>
    {% for legend_class in style.classes %}{{ render_symbol(style, legend_class, loop.index0) }}{% endfor %}
  </symbols>
</renderer-v2>
{% endif %}
{% if style.label_column %}
<labeling type="simple">
  <settings>
    <text-style fieldName="{{ style.label_column }}" isExpression="0" fontSize="9" fontSizeUnit="Point" textColor="30,30,30,255" textOpacity="1">
      <text-buffer bufferDraw="1" bufferSize="0.7" bufferSizeUnits="MM" bufferColor="255,255,255,255" bufferOpacity="0.8"/>
    </text-style>
    <placement placement="1" centroidInside="1" layerType="PolygonGeometry"/>
    <rendering drawLabels="1" minFeatureSize="4"/>
  </settings>
</labeling>
{% endif %}
<fieldConfiguration>
  {% for column, type in style.columns.items() if column == "fid" %}
  <field name="fid"><editWidget type="Hidden"><config/></editWidget></field>
  {% endfor %}
</fieldConfiguration>
<aliases>
  {% for column in style.columns %}
  <alias index="{{ loop.index0 }}" field="{{ column }}" name="{{ column | format_column_label }}"/>
  {% endfor %}
</aliases>
{% for column in style.columns if column in ("leaf_id", "plant_id", "weed_id", "track_id", "row_id", "plot_id", "flight") %}
{% if loop.first %}
<previewExpression>"{{ "flight" if "flight" in style.columns else column }}"</previewExpression>
{% endif %}
{% endfor %}
{% endmacro %}

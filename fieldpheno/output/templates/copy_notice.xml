{# A project cannot refer to the file that contains it, except by name. In a copy or a renamed file it would
   show and edit another file, so this annotation then covers the map. #}
{% from "symbology.xml" import render_options %}
{% macro render_condition() %}
<data_defined_properties>
  <Option type="Map">
    <Option type="Map" name="properties">
      <Option type="Map" name="enabled">
        <Option type="bool" name="active" value="true"/>
        <Option type="int" name="type" value="3"/>
        <Option type="QString" name="expression" value="if(try(left(@project_path, 11) = 'geopackage:' AND lower(file_name(regexp_replace(substr(@project_path, 12), '[?]projectName=.*', ''))) != lower(file_name(decode_uri('fieldpheno_run_info', 'path'))), false), true, false)"/>
      </Option>
    </Option>
    <Option type="QString" name="type" value="collection"/>
  </Option>
</data_defined_properties>
{% endmacro %}
{% set west, south, east, north = extent %}
<item type="polygon" id="copy_notice" zIndex="0" wkt="Polygon (({{ west }} {{ south }}, {{ east }} {{ south }}, {{ east }} {{ north }}, {{ west }} {{ north }}, {{ west }} {{ south }}))">
  <symbol name="notice" type="fill" alpha="1" clip_to_extent="1">
    <layer class="SimpleFill" enabled="1">
      {{ render_options({"color": "255,255,255,255", "outline_style": "no"}) }}
      {{ render_condition() }}
    </layer>
    <layer class="CentroidFill" enabled="1">
      {{ render_condition() }}
      <symbol name="@notice@1" type="marker" alpha="1">
        {% for line in (
          "This file was copied or renamed, so its project refers to another file. Do not edit it here.",
          'Close the project, run "fieldpheno update" on this file, and open the project again.',
        ) %}
        <layer class="FontMarker" enabled="1">
          {{ render_options({"chr": line, "font": "Sans Serif", "color": "200,0,0,255", "size": 4, "offset": "0,%d" % (6 * loop.index0)}) }}
        </layer>
        {% endfor %}
      </symbol>
    </layer>
  </symbol>
</item>

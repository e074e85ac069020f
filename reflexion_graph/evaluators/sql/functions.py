"""MySQL's built-in functions that have no effects, and that sqlglot has no class for.

They are those of MySQL 9.6's help tables, without the ones that read files, take locks or change
the session. Any other name may be a stored or loadable function, which could do anything.
"""

_NAMES = """
    adddate addtime aes_decrypt aes_encrypt bin bin_to_uuid charset coercibility connection_id conv
    crc32 distance export_set extractvalue field format_bytes format_pico_time from_days get_format
    icu_version inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 is_ipv4_compat is_ipv4_mapped
    is_ipv6 is_uuid json_array json_arrayagg json_contains json_contains_path json_depth
    json_insert json_length json_merge json_merge_patch json_merge_preserve json_overlaps
    json_pretty json_quote json_replace json_schema_valid json_schema_validation_report json_search
    json_storage_free json_storage_size json_unquote json_valid make_set makedate mbrcontains
    mbrcoveredby mbrcovers mbrdisjoint mbrequals mbrintersects mbroverlaps mbrtouches mbrwithin
    microsecond name_const now oct octet_length ord period_add period_diff quote random_bytes row
    sec_to_time sleep st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer
    st_buffer_strategy st_centroid st_collect st_contains st_convexhull st_crosses st_difference
    st_dimension st_disjoint st_distance_sphere st_endpoint st_envelope st_equals st_exteriorring
    st_frechetdistance st_geohash st_geomcollfromtext st_geomcollfromwkb st_geometryfromtext
    st_geometryfromwkb st_geometryn st_geometrytype st_geomfromgeojson st_geomfromtext
    st_geomfromwkb st_hausdorffdistance st_interiorringn st_intersection st_intersects st_isclosed
    st_isempty st_issimple st_isvalid st_latfromgeohash st_latitude st_length st_linefromtext
    st_linefromwkb st_lineinterpolatepoint st_lineinterpolatepoints st_longfromgeohash st_longitude
    st_makeenvelope st_mlinefromtext st_mlinefromwkb st_mpointfromtext st_mpointfromwkb
    st_mpolyfromtext st_mpolyfromwkb st_numgeometries st_numinteriorring st_numinteriorrings
    st_numpoints st_overlaps st_pointatdistance st_pointfromgeohash st_pointfromtext
    st_pointfromwkb st_pointn st_polyfromtext st_polyfromwkb st_simplify st_srid st_startpoint
    st_swapxy st_symdifference st_touches st_transform st_union st_validate st_within strcmp
    string_to_vector subdate subtime sysdate system_user time_format time_to_sec timediff
    to_seconds uncompress uncompressed_length unix_timestamp updatexml user uuid_to_bin vector_dim
    vector_to_string weekday weight_string yearweek
"""
PLAIN_FUNCTIONS = frozenset(_NAMES.split())

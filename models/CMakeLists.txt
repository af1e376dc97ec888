pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
file(GLOB sources CONFIGURE_DEPENDS *.c architectures/*.c)
fp8d_folder(fp8_models SOURCES ${sources}
  USES fp8_pipeline fp8_files PkgConfig::jansson PkgConfig::pcre2)

set(table ${CMAKE_CURRENT_SOURCE_DIR}/architectures/table.jsonl)
set_source_files_properties(architectures/table.c PROPERTIES
  COMPILE_DEFINITIONS MODEL_TABLE_PATH="${table}" OBJECT_DEPENDS ${table})

# The programs and tests link the static form; users get the shared one.
file(GLOB sources CONFIGURE_DEPENDS *.c embedded/*.c local/*.c remote/*.c)
fp8d_folder(fp8_client SOURCES ${sources} USES fp8_engine fp8_proto fp8_store m ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(grpc_loader.c PROPERTIES
  COMPILE_DEFINITIONS CLIENT_LIBDIR_FROM_BINDIR="${libdir}")

add_library(fp8d_shared SHARED $<TARGET_OBJECTS:fp8_client>)
target_link_libraries(fp8d_shared PRIVATE fp8_client)
target_include_directories(fp8d_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(fp8d_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/fp8d.map LINKER:--no-undefined)
set_target_properties(fp8d_shared PROPERTIES
  OUTPUT_NAME fp8d VERSION ${PROJECT_VERSION} SOVERSION 0
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/fp8d.map)

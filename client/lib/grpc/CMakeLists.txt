fp8d_folder(fp8_client_grpc SOURCES balance.c exchange.c unary.c route.c stream.c USES fp8_client fp8_proto_grpc)

add_library(fp8d_grpc MODULE transport.c)
target_link_libraries(fp8d_grpc PRIVATE fp8_client_grpc)
target_link_options(fp8d_grpc PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map LINKER:--no-undefined)
set_target_properties(fp8d_grpc PROPERTIES
  OUTPUT_NAME fp8d-grpc LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/module.map)

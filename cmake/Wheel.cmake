# What `pip install` installs: the component "wheel". A wheel holds no links, so libfp8d goes in
# under its soname alone.
install(TARGETS fp8d_python fp8d_grpc DESTINATION fp8d/lib COMPONENT wheel)
install(PROGRAMS $<TARGET_FILE:fp8d_shared> RENAME $<TARGET_SONAME_FILE_NAME:fp8d_shared>
        DESTINATION fp8d/lib COMPONENT wheel)

# The programs go on PATH as they are, and `fp8` looks for its gRPC module in ../lib.
install(TARGETS fp8 fp8d DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
install(TARGETS fp8d_grpc DESTINATION ${SKBUILD_DATA_DIR}/lib COMPONENT wheel)
